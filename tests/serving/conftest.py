import pytest

import csan_dist
from tests.serving.running import running, write_shop


@pytest.fixture(scope="session")
def encoder(tiny_models):
    return str(tiny_models / "clip")


@pytest.fixture(scope="session")
def shop(tmp_path_factory, encoder):
    """A folder of pictures, with their index in `index`."""
    folder = tmp_path_factory.mktemp("shop")
    csan_dist.build_index(encoder, write_shop(folder), folder / "index")
    return folder


@pytest.fixture(scope="module")
def client(shop):
    with running(shop / "index") as client:
        yield client
