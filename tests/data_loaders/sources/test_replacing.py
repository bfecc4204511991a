"""A stored dataset takes new labels and columns, and keeps all else."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner
from user_files import read_back, sample_rows

from csan_dist import UserError, import_dataset
from csan_dist.cli.app import app
from data_loaders.datasets.reader import Dataset

ROWS = sample_rows()
IDS = [f"n{row}" for row in range(60)]
COLOURS = ["red", "blue"] * 30
ENCODERS = {"text": {"name": "bag-of-words"}}


@pytest.fixture
def dataset(tmp_path):
    arrays = {"image": ROWS.image, "text": np.tile(ROWS.text, (2, 1)), "text_row": np.repeat(np.arange(60), 2)}
    import_dataset(arrays | {"label": ROWS.label, "id": IDS, "colour": COLOURS}, tmp_path / "first", seed=3)
    manifest = tmp_path / "first" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"encoders": ENCODERS}))
    return tmp_path / "first"


def changed_rows(old, new):
    before, after = read_back(old), read_back(new)
    kept = ["id", "split", "image", "text", "text_vectors"]
    assert before[kept].to_json() == after[kept].to_json()
    manifest = Dataset.open(new).manifest
    assert (manifest.encoders, manifest.split_from) == (ENCODERS, [])
    return after.set_index("id").loc[IDS]


def test_a_kept_column_becomes_the_labels(dataset, tmp_path):
    import_dataset(dataset, tmp_path / "out", labels="Colour")
    assert changed_rows(dataset, tmp_path / "out").label.tolist() == COLOURS


def test_the_command_takes_labels_and_columns_from_a_table_by_id(dataset, tmp_path):
    table = pd.DataFrame({"sku": IDS, "topic": ["a", "b", "c"] * 20, "Colour": COLOURS[::-1], "price": range(60)})
    table[::-1].to_csv(tmp_path / "new.csv")
    options = [f"--labels={tmp_path}/new.csv:topic", f"--columns={tmp_path}/new.csv", f"--out={tmp_path}/out"]
    assert CliRunner().invoke(app, ["import", str(dataset), *options]).exit_code == 0
    stored = changed_rows(dataset, tmp_path / "out")
    assert stored[["label", "colour", "price"]].to_numpy().tolist() == table.iloc[:, 1:].to_numpy().tolist()


def test_a_series_is_joined_by_its_index(dataset, tmp_path):
    summary = import_dataset(dataset, tmp_path / "out", labels=pd.Series(COLOURS, IDS)[:9:-1])
    assert summary.unlabelled == 10
    assert changed_rows(dataset, tmp_path / "out").label[10:].tolist() == COLOURS[10:]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (ROWS.label, "no column with the dataset's ids"),
        ("color", "no column of the dataset. Its columns: id, colour"),
        (pd.DataFrame({"id": [*IDS, "n0"], "label": [*COLOURS, "blue"]}), "give 'n0' different values"),
    ],
)
def test_labels_that_fit_no_item_for_certain_are_refused(dataset, tmp_path, labels, message):
    with pytest.raises(UserError, match=message):
        import_dataset(dataset, tmp_path / "out", labels=labels)
