"""Importing what is more than a pair: several captions, a database, lone rows and the user's own columns."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from typer.testing import CliRunner
from user_files import plain, read_back, sample_rows, save_hdf5, save_v73

from csan_dist import UserError, import_dataset
from csan_dist.cli.app import app
from data_loaders.datasets.reader import Dataset

ROWS = sample_rows()
IDS = [f"n{row}" for row in range(60)]
GROUPED = np.repeat(np.arange(60), np.arange(60) % 4)


def numbered_texts(count):
    """Vectors that tell their own row."""
    return np.column_stack([np.arange(count), np.ones(count)]).astype(np.float32)


def in_id_order(dataset, ids=IDS):
    return read_back(dataset).set_index("id").loc[ids]


def text_rows_of(stored):
    return [[int(vector[0]) for vector in vectors] for vectors in stored.text_vectors]


def hashing_arrays(**parts):
    return {
        f"{key}_{word}": values[rows]
        for word, rows in parts.items()
        for key, values in {"I": ROWS.image, "T": ROWS.text, "L": np.eye(3)[ROWS.label - 1]}.items()
    }


def images_of(dataset, split):
    return np.stack(read_back(dataset).query("split == @split").image)


@pytest.mark.parametrize("text_row", [GROUPED, GROUPED[::-1], np.random.default_rng(0).permutation(GROUPED)])
def test_each_text_goes_to_the_image_that_text_row_names(tmp_path, text_row):
    captions = [f"text\n{row}" for row in range(len(text_row))]
    arrays = {"text": numbered_texts(len(text_row)), "text_row": text_row, "Caption": captions, "id": IDS}
    arrays["rank"] = np.arange(len(text_row))
    np.savez(tmp_path / "f.npz", **plain(ROWS) | arrays)
    summary = import_dataset(tmp_path / "f.npz", tmp_path / "out")
    assert (summary.captions, summary.most_captions, summary.without_text) == (90, 3, 15)

    import_dataset(tmp_path / "out", tmp_path / "again", seed=1)
    expected = [np.flatnonzero(text_row == image).tolist() for image in range(60)]
    for stored in (in_id_order(tmp_path / "out"), in_id_order(tmp_path / "again")):
        assert text_rows_of(stored) == list(map(list, stored["rank"])) == expected
        assert [lines.splitlines() for lines in stored.caption] == [[f"text {n}" for n in rows] for rows in expected]
        np.testing.assert_array_equal(np.stack(stored.image), ROWS.image)


def test_text_row_counts_within_each_splits_own_file(tmp_path):
    for (word, image, _, _), first in zip(ROWS.parts(), (0, 96), strict=True):
        text_row = np.tile(np.arange(len(image)), 2)
        np.savez(tmp_path / f"{word}.npz", image=image, text=numbered_texts(len(text_row)) + first, text_row=text_row)
    import_dataset(tmp_path, tmp_path / "out")
    assert text_rows_of(in_id_order(tmp_path / "out", ["1", "49"])) == [[1, 49], [97, 109]]


def test_one_text_for_each_image_is_the_same_data_with_or_without_text_row(tmp_path):
    np.savez(tmp_path / "plain.npz", **plain(ROWS))
    np.savez(tmp_path / "rows.npz", **plain(ROWS) | {"text": ROWS.text[::-1], "text_row": np.arange(60)[::-1]})
    first, second = (import_dataset(tmp_path / f"{name}.npz", tmp_path / name) for name in ("plain", "rows"))
    assert first.fingerprint == second.fingerprint


def test_the_command_takes_text_row_from_a_table_and_shows_the_items(tmp_path):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=numbered_texts(90), price=np.arange(60) / 2)
    pd.DataFrame({"picture": GROUPED.astype(float)}).to_csv(tmp_path / "texts.csv", index=False)
    arguments = [str(tmp_path / "f.npz"), f"--text-row={tmp_path}/texts.csv:picture", f"--out={tmp_path}/out"]
    printed = " ".join(CliRunner().invoke(app, ["import", *arguments]).stdout.split())
    assert "Items 48 train, 6 val, 6 test (60 unlabelled, 15 without text) Captions 90, up to 3 an item" in printed
    assert "Classes none Columns price" in printed


@pytest.mark.parametrize(
    ("text_row", "message"),
    [
        (GROUPED + 1, r"text_row, row 87 \(from 0\) is '60'.* from 0 to 59. If the rows are counted from 1"),
        (GROUPED - 2, r"row 0 \(from 0\) is '-1'"),
        (GROUPED / 2, r"row 0 \(from 0\) is '0.5'"),
        (GROUPED[1:], r"text has 90 rows, but .*text_row has 89 rows"),
        (np.eye(90), "should hold one value a row"),
    ],
)
def test_a_wrong_text_row_is_refused(tmp_path, text_row, message):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"text": numbered_texts(90), "text_row": text_row})
    with pytest.raises(UserError, match=message):
        import_dataset(tmp_path / "f.npz", tmp_path / "out")


def test_a_bad_text_is_named_by_its_row_in_the_users_file(tmp_path):
    text = numbered_texts(90)
    text[7] = np.nan
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"text": text, "text_row": GROUPED[::-1]})
    with pytest.raises(UserError, match=r"f.npz:text, row 7 \(from 0\) holds NaN"):
        import_dataset(tmp_path / "f.npz", tmp_path / "out")


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
@pytest.mark.parametrize(("parts", "training"), [({"tr": slice(20)}, 20), ({}, 48)])
def test_the_hashing_layout_keeps_its_database_whole(tmp_path, save, parts, training):
    save(tmp_path / "f.mat", hashing_arrays(**parts, te=slice(48, 60), db=slice(48)))
    summary = import_dataset(tmp_path / "f.mat", tmp_path / "out")
    assert summary.splits["train"] + summary.splits["val"] == training
    assert ("a copy of the database is the train split" in summary.notes[1]) == (not parts)
    np.testing.assert_array_equal(images_of(tmp_path / "out", "test"), ROWS.image[48:])
    np.testing.assert_array_equal(images_of(tmp_path / "out", "database"), ROWS.image[:48])


def test_named_arrays_of_a_database_are_not_taken_for_the_test_split(tmp_path):
    scipy.io.savemat(tmp_path / "f.mat", hashing_arrays(tr=slice(20), te=slice(48, 60), db=slice(48)))
    image, text, labels = ([f"{key}_{word}" for word in ("tr", "te", "db")] for key in "ITL")
    summary = import_dataset(tmp_path / "f.mat", tmp_path / "out", image=image, text=text, labels=labels)
    assert summary.splits == {"train": 18, "val": 2, "test": 12, "database": 48}


def test_a_database_that_lacks_an_array_is_not_dropped(tmp_path):
    arrays = hashing_arrays(tr=slice(20), te=slice(48, 60), db=slice(48))
    del arrays["L_db"]
    scipy.io.savemat(tmp_path / "f.mat", arrays)
    with pytest.raises(UserError, match="hashing layout, but L_database is missing"):
        import_dataset(tmp_path / "f.mat", tmp_path / "out")


def test_a_word_for_the_database_in_a_files_name_gives_way_to_its_split(tmp_path):
    for word, image, text, label in ROWS.parts():
        np.savez(tmp_path / f"retrieval_{word}.npz", image=image, text=text, label=label)
    assert import_dataset(tmp_path, tmp_path / "out").splits == {"train": 43, "val": 5, "test": 12}


def test_a_database_outlives_splitting_anew_unless_a_table_moves_it(tmp_path):
    split = ["train"] * 30 + ["database", "DB", "retrieval", "gallery"] * 5 + ["query"] * 10
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"split": split, "id": IDS})
    first = import_dataset(tmp_path / "f.npz", tmp_path / "first")
    second = import_dataset(tmp_path / "first", tmp_path / "second", seed=1)
    before, after = (in_id_order(tmp_path / name).split.tolist() for name in ("first", "second"))
    assert before[30:] == after[30:] == ["database"] * 20 + ["test"] * 10
    assert before[:30] != after[:30]

    table = pd.DataFrame({"id": IDS, "split": ["test"] * 10 + ["train"] * 50})
    table.drop(range(35, 50)).to_csv(tmp_path / "folds.txt", index=False)
    for source in ("second", "f.npz"):
        summary = import_dataset(tmp_path / source, tmp_path / f"from-{source}", splits=tmp_path / "folds.txt")
        assert summary.splits["database"] == 15
        assert "folds.txt moves 5 of the database's 20 rows to other splits." in summary.notes
    assert Dataset.open(tmp_path / "from-second").manifest.split_from == [first.fingerprint, second.fingerprint]


def test_a_split_table_replaces_a_faulty_split_column(tmp_path):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"split": ["tset"] * 60})
    pd.DataFrame({"id": range(60), "split": ROWS.split}).to_csv(tmp_path / "folds.txt", index=False)
    assert import_dataset(tmp_path / "f.npz", tmp_path / "out", splits=tmp_path / "folds.txt").splits["test"] == 12


def test_a_database_without_training_rows_is_never_cut(tmp_path):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"split": ["db"] * 48 + ["test"] * 12})
    summary = import_dataset(tmp_path / "f.npz", tmp_path / "out")
    assert summary.splits == {"test": 12, "database": 48}
    assert "not to train" in summary.notes[-1]
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"split": ["db"] * 60})
    with pytest.raises(UserError, match="neither train nor test rows"):
        import_dataset(tmp_path / "f.npz", tmp_path / "lone")


def test_unpaired_rows_are_all_kept_in_their_own_splits(tmp_path):
    image_class, text_class = [1, 1, 2, 2, 1, 2, 2], [2, 1, 2, 2, 1, 1, 2]
    images, texts = numbered_texts(7), numbered_texts(7)
    arrays = {}
    for word, rows in (("tr", slice(4)), ("te", slice(4, 7))):
        arrays |= {f"I_{word}_CNN": images[rows], f"{word}ImgCat": np.array(image_class[rows])}
        arrays |= {f"T_{word}_BOW": texts[rows], f"{word}TxtCat": np.array(text_class[rows])}
    save_hdf5(tmp_path / "f.h5", arrays)
    summary = import_dataset(tmp_path / "f.h5", tmp_path / "out", pair_within_class=True)
    assert (summary.without_image, summary.without_text) == (2, 2)
    found = [
        (
            row.id,
            row.split,
            row.label,
            row.image[0] if row.image_count else None,
            row.text[0] if row.text_count else None,
        )
        for row in read_back(tmp_path / "out").itertuples()
    ]
    assert found == [
        ("0", "train", "1", 0, 1),
        ("1", "train", "1", 1, None),
        ("2", "train", "2", 2, 0),
        ("3", "train", "2", 3, 2),
        ("text-3", "train", "2", None, 3),
        ("4", "test", "1", 4, 4),
        ("5", "test", "2", 5, 6),
        ("6", "test", "2", 6, None),
        ("text-5", "test", "1", None, 5),
    ]


def test_a_parquet_files_other_columns_keep_their_types(tmp_path):
    others = pa.table(
        {
            "stock": pa.array([None, *range(59)], pa.int16()),
            "Price": [Decimal(row) / 4 for row in range(60)],
            "added": [datetime.date(2020, 1, 1) + datetime.timedelta(row) for row in range(60)],
            "sold": [row % 2 == 0 for row in range(60)],
        }
    )
    ours = {key: list(values) for key, values in plain(ROWS).items()} | {"id": IDS, "boxes": [[["a"]]] * 60}
    pq.write_table(pa.table(ours | dict(zip(others.column_names, others.columns, strict=True))), tmp_path / "f.pq")
    first = import_dataset(tmp_path / "f.pq", tmp_path / "first")
    assert "Not kept, as they hold no single value for each image or text: f.pq:boxes (60)." in first.notes
    import_dataset(tmp_path / "first", tmp_path / "second", seed=1)
    for name in ("first", "second"):
        stored = pa.concat_tables(map(pq.read_table, (tmp_path / name).glob("*.parquet"))).sort_by("added")
        assert stored["id"].to_pylist() == IDS
        assert stored.drop_columns(["id", "image", "text", "label", "split"]).equals(others)


@pytest.mark.parametrize("dtype", ["i4,f4", "c8", "O"])
def test_an_array_that_is_no_column_is_named_and_left_out(tmp_path, dtype):
    np.savez(tmp_path / "f.npz", **plain(ROWS), odd=np.ones(60, dtype))
    summary = import_dataset(tmp_path / "f.npz", tmp_path / "out")
    assert not summary.columns and summary.notes[1].endswith("f.npz:odd (60).")


@pytest.mark.parametrize("given", ["folder", "files"])
def test_a_table_beside_the_features_is_joined_by_id(tmp_path, given):
    np.savez(tmp_path / "f.npz", **plain(ROWS), id=IDS, year=np.arange(60, dtype=">i2"), text_count=np.ones(60))
    table = pd.DataFrame({"ID": IDS, "Unit Price": np.arange(60) / 2, "zip": [f"{row:05}" for row in range(60)]})
    table[:0:-1].to_csv(tmp_path / "shop.csv", index=False)
    summary = import_dataset(tmp_path if given == "folder" else sorted(tmp_path.iterdir()), tmp_path / "out")
    assert sorted(summary.columns) == ["Unit Price", "user_text_count", "year", "zip"]
    stored = in_id_order(tmp_path / "out")
    assert (stored.year.dtype, stored.year.tolist()) == (np.int16, list(range(60)))
    assert stored[1:][["Unit Price", "zip"]].to_numpy().tolist() == table[1:][["Unit Price", "zip"]].to_numpy().tolist()
    assert stored.iloc[0][["Unit Price", "zip"]].isna().all()


def test_the_rest_of_a_table_is_kept_when_one_column_is_named(tmp_path):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text)
    pd.DataFrame({"Topic": ROWS.label, "new": ROWS.label == 1}).to_csv(tmp_path / "meta.csv", index=False)
    summary = import_dataset(tmp_path / "f.npz", tmp_path / "out", labels=f"{tmp_path}/meta.csv:topic")
    stored = read_back(tmp_path / "out")
    assert (summary.columns, stored.new.dtype) == (["new"], bool)
    assert stored.new.equals(stored.label == "1")


@pytest.mark.parametrize("key", ["{word}/{name}", "{word}_{name}", "{name}"])
def test_columns_that_are_stored_by_split_are_joined(tmp_path, key):
    for (word, image, text, label), first in zip(ROWS.parts(), (0, 48), strict=True):
        arrays = {"image": image, "text": text, "label": label, "year": first + np.arange(len(label))}
        save_hdf5(tmp_path / f"{word}.h5", {key.format(word=word, name=name): one for name, one in arrays.items()})
    assert import_dataset(tmp_path, tmp_path / "out").columns == ["year"]
    stored = read_back(tmp_path / "out")
    assert stored.year.tolist() == list(map(int, stored.id))
