import numpy as np
import pandas as pd
import pytest

from data_loaders.common.storage import Location
from tests.support import make_captioned, make_dataset, trained


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Makes the folder of a model of 8 + 8 features. The default one has the hubness head."""
    root = tmp_path_factory.mktemp("models")
    data = make_dataset(root / "data", pairs=make_captioned(rows=(80, 20, 20), dims=(8, 8)))

    def model(method="csan"):
        if not (root / method).exists():
            settings = {"goal": "pair"} if method == "csan" else {}
            trained(data, method, epochs=1, **settings)[1].save(Location.of(root / method))
        return root / method

    return model


@pytest.fixture(scope="session")
def catalog():
    """Makes a data frame of items with features, and with columns of several types."""

    def make(count, seed=0, first=0):
        rng = np.random.default_rng(seed)
        return pd.DataFrame(
            {
                "id": [f"item{number}" for number in range(first, first + count)],
                "image": list(rng.normal(size=(count, 8)).astype(np.float32)),
                "text": list(rng.normal(size=(count, 8)).astype(np.float32)),
                "colour": rng.choice(["red", "green", "a=b"], count),
                "year": rng.integers(2020, 2024, count),
            }
        )

    return make
