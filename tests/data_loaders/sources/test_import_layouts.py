"""Every layout gives the rows that were written into it."""

import json
import pickle
import struct
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from typer.testing import CliRunner
from user_files import WRITERS, cell, plain, read_back, sample_rows, save_hdf5, save_v73, wikipedia_lists, xmedia

from csan_dist import UserError, import_dataset
from csan_dist.cli.app import app
from data_loaders.sources.catalog import read_features

ROWS = sample_rows()


def positions(stored):
    """Where each stored row's image is in ROWS."""
    row_of = {image.tobytes(): row for row, image in enumerate(ROWS.image)}
    return np.array([row_of[image.tobytes()] for image in stored.image])


def assert_same_rows(dataset, labels=ROWS.label):
    stored = read_back(dataset)
    rows = positions(stored)
    assert sorted(rows) == list(range(60))
    np.testing.assert_array_equal(np.stack(stored.text), ROWS.text[rows])
    assert stored.label.tolist() == [str(label) for label in labels[rows]]
    return stored


@pytest.mark.parametrize("given", ["folder", "files"])
@pytest.mark.parametrize("layout", WRITERS)
def test_a_layout_needs_no_options(tmp_path, layout, given):
    WRITERS[layout](tmp_path, ROWS)
    summary = import_dataset(tmp_path if given == "folder" else sorted(tmp_path.iterdir()), tmp_path / "out")
    stored = assert_same_rows(tmp_path / "out")
    if layout.startswith("multi-view"):
        assert summary.splits == {"train": 48, "val": 6, "test": 6}
        assert "80/10/10" in summary.notes[-1]
    else:
        assert positions(stored[stored.split == "test"]).tolist() == list(range(48, 60))
        assert summary.splits["val"] == 5


def test_both_generations_of_mat_give_one_dataset(tmp_path):
    counts = scipy.sparse.csr_array(np.floor(ROWS.text * 2).astype(float))
    variables = {
        "image": ROWS.image,
        "text": counts,
        "label": cell(*np.array(["", "é", "bb", "c c"])[ROWS.label].tolist()),
    }
    scipy.io.savemat(tmp_path / "old.mat", variables, do_compression=True)
    save_v73(tmp_path / "new.mat", variables)
    old, new = (import_dataset(tmp_path / f"{name}.mat", tmp_path / name) for name in ("old", "new"))
    assert old.fingerprint == new.fingerprint
    assert old.classes == ["bb", "c c", "é"]
    stored = read_back(tmp_path / "new")
    np.testing.assert_array_equal(np.stack(stored.text), counts.toarray()[positions(stored)])


def test_a_matlab_object_does_not_block_the_other_variables(tmp_path):
    def element(kind, content):
        return struct.pack("II", kind, len(content)) + content + bytes(-len(content) % 8)

    # A MAT v5 matrix (type 14) of the opaque class (17) has three names where others have their dimensions.
    names = b"".join(element(1, name) for name in (b"names", b"MCOS", b"string"))
    opaque = element(14, element(6, struct.pack("II", 17, 0)) + names + element(14, b""))
    scipy.io.savemat(tmp_path / "f.mat", {"image": ROWS.image, "text": ROWS.text, "label": ROWS.label})
    (tmp_path / "f.mat").write_bytes((tmp_path / "f.mat").read_bytes() + opaque)
    import_dataset(tmp_path / "f.mat", tmp_path / "out")
    assert_same_rows(tmp_path / "out")


def test_lists_beside_a_file_give_labels_ids_and_class_names(tmp_path):
    wikipedia_lists(tmp_path, ROWS)
    (tmp_path / "categories.list").write_text("sport\nart\nwild life\n")
    import_dataset(tmp_path / "raw_features.mat", tmp_path / "out")
    stored = assert_same_rows(tmp_path / "out", np.array(["", "sport", "art", "wild life"])[ROWS.label])
    assert stored.id.iloc[-1] == "test-text11"

    (tmp_path / "categories.list").write_text("Our topics\nsport\nart\nwild life\n")
    with pytest.raises(UserError, match=r"categories.list lists 4 .* run from 1 to 3"):
        import_dataset(tmp_path, tmp_path / "shifted")


@pytest.mark.parametrize(
    ("label", "classes"),
    [
        (ROWS.label * 4 - 1, ["3", "7", "11"]),
        (ROWS.label[:, None].astype(float), ["1", "2", "3"]),
        (ROWS.label[None], ["1", "2", "3"]),
        (np.array(["", "cat", "dog", "émeu"])[ROWS.label], ["cat", "dog", "émeu"]),
        (np.array([b"", b"a", b"b", b"c"])[ROWS.label], ["a", "b", "c"]),
        (np.eye(5, dtype=bool)[ROWS.label], ["1", "2", "3"]),
        (np.eye(3)[ROWS.label - 1].T * 2 - 1, ["0", "1", "2"]),
    ],
)
def test_labels_keep_the_users_own_names(tmp_path, label, classes):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"label": label})
    assert import_dataset(tmp_path / "f.npz", tmp_path / "out").classes == classes
    assert_same_rows(tmp_path / "out", np.array(classes)[ROWS.label - 1])


@pytest.mark.parametrize("nothing", [-1, np.nan, "", "NA"])
def test_rows_without_a_label_are_kept_for_training(tmp_path, nothing):
    label = np.array([nothing] * 10 + ROWS.label[10:].tolist())
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, label=label)
    summary = import_dataset(tmp_path / "f.npz", tmp_path / "out")
    stored = read_back(tmp_path / "out")
    assert (summary.unlabelled, summary.classes) == (10, ["1", "2", "3"])
    assert positions(stored[stored.label.isna() & (stored.split == "train")]).tolist() == list(range(10))


def test_several_labels_a_row(tmp_path):
    lists = [[] if row == 0 else [int(label), 10] for row, label in enumerate(ROWS.label)]
    hot = np.array([[number in row for number in range(11)] for row in lists])
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, label=hot)
    pd.DataFrame({"image": list(ROWS.image), "text": list(ROWS.text), "label": lists}).to_parquet(tmp_path / "f.pq")
    first, second = (import_dataset(tmp_path / f"f.{kind}", tmp_path / kind) for kind in ("npz", "pq"))
    stored = read_back(tmp_path / "npz")
    assert first.fingerprint == second.fingerprint
    assert [list(map(int, names)) for names in stored.label] == [lists[row] for row in positions(stored)]


def test_validation_from_the_head_of_test(tmp_path):
    WRITERS["xmedianet-hdf5"](tmp_path, ROWS)
    summary = import_dataset(tmp_path, tmp_path / "out", val_from_test=4)
    assert summary.splits == {"train": 48, "val": 4, "test": 8}
    assert positions(read_back(tmp_path / "out")).tolist() == list(range(60))
    with pytest.raises(UserError, match="leave some of the 12 test rows"):
        import_dataset(tmp_path, tmp_path / "all", val_from_test=12)


def test_a_given_validation_split_is_used(tmp_path):
    groups = {"train": slice(40), "valid": slice(40, 50), "test": slice(50, 60)}
    arrays = {
        f"{word}/{key}": plain(ROWS)[key][rows] for word, rows in groups.items() for key in ("image", "text", "label")
    }
    save_hdf5(tmp_path / "f.h5", arrays)
    assert import_dataset(tmp_path, tmp_path / "out").splits == {"train": 40, "val": 10, "test": 10}
    assert positions(read_back(tmp_path / "out")).tolist() == list(range(60))


def test_unpaired_rows_are_paired_only_when_asked(tmp_path):
    variables = xmedia(replace(ROWS, text=np.column_stack([ROWS.label, np.arange(60)])))
    scipy.io.savemat(tmp_path / "f.mat", variables | {key: variables[key][::-1] for key in ("T_te_BOW", "teTxtCat")})
    with pytest.raises(UserError, match=r"(?s)teImgCat, row \d.*teTxtCat, row \d.*not paired.*--pair-within-class"):
        import_dataset(tmp_path / "f.mat", tmp_path / "out")

    scipy.io.savemat(tmp_path / "f.mat", variables | {key: variables[key][:1:-1] for key in ("T_te_BOW", "teTxtCat")})
    summary = import_dataset(tmp_path / "f.mat", tmp_path / "out", pair_within_class=True)
    stored = read_back(tmp_path / "out")
    with_text = stored[stored.text_count == 1]
    text_class, text_row = np.stack(with_text.text).T
    assert (text_class == ROWS.label[positions(with_text)]).all()
    assert (len(stored), len(set(text_row))) == (60, 58)
    assert ((text_row >= 48) == (with_text.split == "test")).all()
    assert "2 images and 0 texts had no partner" in summary.notes[1]


def test_the_command_takes_named_arrays(tmp_path):
    arrays = {
        f"{key}{word}": value
        for word, *values in ROWS.parts("A", "B")
        for key, value in zip("vwy", values, strict=True)
    }
    scipy.io.savemat(tmp_path / "f.mat", {"data": arrays})
    with pytest.raises(UserError, match=r"(?s)no known layout.*f.mat:data/vA \(48 x 7\).*f.mat:data/yB \(1 x 12\)"):
        import_dataset(tmp_path / "f.mat", tmp_path / "out")
    options = {"--image": "v", "--text": "w", "--labels": "y"}
    words = [f"{option}={tmp_path}/f.mat:data/{key}{part}" for option, key in options.items() for part in "AB"]
    result = CliRunner().invoke(app, ["import", *words, "--out", str(tmp_path / "out"), "--json"])
    assert json.loads(result.stdout)["splits"] == {"train": 43, "val": 5, "test": 12}
    assert_same_rows(tmp_path / "out")


def test_another_view_can_be_chosen(tmp_path):
    WRITERS["multi-view-v7.3"](tmp_path, ROWS)
    import_dataset(tmp_path, tmp_path / "out", text="X/2")
    stored = read_back(tmp_path / "out")
    np.testing.assert_array_equal(np.stack(stored.text), 2 * ROWS.text[positions(stored)])


def test_labels_under_an_unknown_name_are_not_passed_over(tmp_path):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, cls=ROWS.label)
    with pytest.raises(UserError, match=r"(?s)--labels none.*f.npz:cls \(60\)"):
        import_dataset(tmp_path / "f.npz", tmp_path / "out")
    assert import_dataset(tmp_path / "f.npz", tmp_path / "out", labels="none").unlabelled == 60


def test_pickles_are_refused_with_lines_that_convert_them(tmp_path):
    for word, image, text, label in ROWS.parts():
        content = {"image": image, "text": text, "label": label, "ids": [f"{word}{row}" for row in range(len(label))]}
        (tmp_path / f"clip_{word}.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match="unpickling runs code") as refusal:
        import_dataset(tmp_path, tmp_path / "out")
    exec(str(refusal.value).partition("\n")[2], {})
    import_dataset(tmp_path, tmp_path / "out")
    assert assert_same_rows(tmp_path / "out").id.iloc[-1] == "test11"


def test_a_dataset_is_split_anew_by_id(tmp_path):
    np.savez(tmp_path / "f.npz", **plain(ROWS), id=[f"n{row}" for row in range(60)])
    import_dataset(tmp_path / "f.npz", tmp_path / "first")
    fold = ["test"] * 9 + ["Validation"] * 9 + ["train"] * 42
    pd.DataFrame({"ID": [f"n{row}" for row in range(60)], "a": "train", "b": fold})[::-1].to_csv(tmp_path / "folds.csv")
    import_dataset(tmp_path / "first", tmp_path / "out", splits=f"{tmp_path}/folds.csv:b")
    stored = assert_same_rows(tmp_path / "out")
    assert stored.id.tolist() == [f"n{row}" for row in positions(stored)]
    assert sorted(positions(stored[stored.split == "val"])) == list(range(9, 18))
    with pytest.raises(UserError, match=r"Name the column.*Found: a, b"):
        import_dataset(tmp_path / "first", tmp_path / "vague", splits=tmp_path / "folds.csv")


def test_one_matrix_is_read_from_any_format(tmp_path):
    np.savez(tmp_path / "f.npz", **plain(ROWS))
    np.save(tmp_path / "one.npy", ROWS.text[0].astype(">f8"))
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.coo_array(ROWS.text))
    pd.DataFrame(ROWS.text).to_csv(tmp_path / "f.csv", index=False)
    for name in ("f.npz:text", "sparse.npz", "f.csv"):
        np.testing.assert_array_equal(read_features(tmp_path / name), ROWS.text)
    np.testing.assert_array_equal(read_features(tmp_path / "one.npy"), ROWS.text[:1])
    with pytest.raises(UserError, match="fits 4 arrays"):
        read_features(tmp_path / "f.npz")
