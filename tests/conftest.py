import os
import shutil
import signal

import pytest
from hypothesis import settings

from csan_dist.tracking.store import Store, prepare_mlflow
from data_loaders.common.storage import Location
from tests.support import make_dataset

pytest_plugins = ["tests.gcs", "tests.raw_data"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "CSAN_STORAGE"):
    os.environ.pop(variable, None)
# Tests use a Ray of their own, whatever cluster the developer has running.
os.environ["RAY_ADDRESS"] = "local"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
prepare_mlflow()
# A shell's background jobs ignore Ctrl-C, and so would the processes that tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the developer's cache of converted encoders."""
    os.environ["CSAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("data") / "blobs")


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    store = Store.of(Location.of(tmp_path_factory.mktemp("mlflow")))
    store.client().search_registered_models()
    return store.database


@pytest.fixture
def storage(tmp_path, empty_database):
    """A storage folder with a real MLflow database, copied because creating one takes seconds."""
    (tmp_path / "runs").mkdir()
    shutil.copy(empty_database, tmp_path / "runs")
    return tmp_path / "runs"
