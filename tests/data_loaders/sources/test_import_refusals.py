"""Bad input is named by file, array and row, and leaves nothing behind."""

import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from user_files import WRITERS, plain, sample_rows, two_npy

from csan_dist import UserError, import_dataset, inspect_dataset

ROWS = sample_rows()


def refusal(folder, source=None, **options):
    before = set(folder.iterdir())
    with pytest.raises(UserError) as caught:
        import_dataset(source or folder, folder / "out", **options)
    assert set(folder.iterdir()) == before
    assert str(caught.value).count("\n") <= 1
    return str(caught.value).replace(f"{folder}/", "")


def changed(array, row, value):
    array = array.astype(np.result_type(array, np.array(value)))
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": changed(ROWS.image, 17, np.nan)}, "f.npz:image, row 17 (from 0) holds NaN"),
        ({"text": changed(ROWS.text, 59, 1e300)}, "f.npz:text, row 59 (from 0) holds NaN, infinity or"),
        ({"text": ROWS.text[1:]}, "f.npz:image has 60 rows, but f.npz:text has 59 rows"),
        ({"label": ROWS.label[2:]}, "f.npz:image has 60 rows, but f.npz:label has 58 rows"),
        ({"label": changed(ROWS.label, 50, 9)}, "f.npz:label, row 50 (from 0): the class '9' is in the test split"),
        ({"label": changed(ROWS.label, 3, 0.5)}, "f.npz:label, row 3 (from 0) is 0.5"),
        ({"label": changed(np.full(60, "dog"), 7, "Dog")}, "row 7 (from 0): the class 'Dog' differs from 'dog' only"),
        ({"label": ROWS.text}, "a label matrix holds only 0 and 1"),
        ({"label": np.arange(60)}, "No class has a row to spare"),
        ({"label": ROWS.label.astype(object)}, "f.npz:label holds pickled Python objects"),
        (
            {"id": changed(np.arange(60), 8, 2)},
            "f.npz:id, row 8 (from 0): the id '2' is already that of f.npz:id, row 2",
        ),
        ({"split": changed(ROWS.split, 4, "tset")}, "f.npz:split, row 4 (from 0): the split is 'tset'"),
        (
            {"image": np.zeros((60, 2, 2))},
            "f.npz:image should hold a feature vector a row, and has the shape (60, 2, 2)",
        ),
        ({"image": ROWS.image[:0]}, "has the shape (0, 7)"),
        ({"text": ROWS.split}, "use `csan extract`"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | arrays)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train_img", None, "six-file layout, but train_img.mat is missing"),
        ("test_txt", changed(ROWS.text[48:], 2, np.inf), "test_txt.mat:test_txt, row 2 (from 0) holds NaN"),
        ("test_img", ROWS.image[48:, 1:], "train_img has 7 columns, but test_img.mat:test_img has 6"),
        ("test_img_lab", np.eye(3)[ROWS.label[48:] - 1], "is (48,) and test_img_lab.mat:test_img_lab is (12, 3)"),
        ("valid_img", ROWS.image, "valid_txt.mat, valid_img_lab.mat is missing"),
    ],
)
def test_bad_parts(tmp_path, key, value, message):
    WRITERS["six-files"](tmp_path, ROWS)
    if value is None:
        (tmp_path / f"{key}.mat").unlink()
    else:
        scipy.io.savemat(tmp_path / f"{key}.mat", {key: value})
    assert message in refusal(tmp_path)


@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize("layout", ["npz", "hdf5", "parquet", "two-npy", "xmedia-v5", "xmedia-v7.3", "xmedianet-text"])
def test_a_cut_off_file_is_named(tmp_path, layout, share):
    WRITERS[layout](tmp_path, ROWS)
    largest = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(share * largest.stat().st_size)])
    assert largest.name in refusal(tmp_path)


def test_a_flipped_bit_in_an_archive_is_found(tmp_path):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"image": np.ones((60, 700), np.float32)})
    content = bytearray((tmp_path / "f.npz").read_bytes())
    content[90_000] ^= 1
    (tmp_path / "f.npz").write_bytes(content)
    assert "f.npz:image is cut off, damaged" in refusal(tmp_path)


def test_ragged_parquet_vectors(tmp_path):
    text = [row[: 3 if number == 31 else 4] for number, row in enumerate(ROWS.text)]
    pd.DataFrame({"image": list(ROWS.image), "text": text, "label": ROWS.label}).to_parquet(tmp_path / "f.parquet")
    assert "f.parquet:text, row 31 (from 0) has 3 values, and row 0 has 4" in refusal(tmp_path)


def test_nothing_is_chosen_or_left_out_in_silence(tmp_path):
    two_npy(tmp_path, ROWS)
    files = sorted(tmp_path.iterdir())
    np.save(tmp_path / "extra.npy", ROWS.text)
    assert "extra.npy has no place" in refusal(tmp_path, [*files, tmp_path / "extra.npy"])
    WRITERS["six-files"](tmp_path, ROWS)
    assert "two sets of features" in refusal(tmp_path)


def test_a_split_table_must_cover_every_id(tmp_path):
    WRITERS["npz"](tmp_path, ROWS)
    (tmp_path / "splits.txt").write_text("id,split\n0,train\n")
    assert "no split for 59 of the 60 ids, such as '1'" in refusal(tmp_path, splits=tmp_path / "splits.txt")


def test_unseen_classes_can_be_allowed(tmp_path):
    np.savez(tmp_path / "f.npz", **plain(ROWS) | {"label": changed(ROWS.label, 50, 9)})
    assert import_dataset(tmp_path, tmp_path / "out", allow_unseen_classes=True).classes == ["1", "2", "3", "9"]


def test_size_limits(tmp_path, monkeypatch):
    two_npy(tmp_path, ROWS)
    scipy.sparse.save_npz(tmp_path / "words.npz", scipy.sparse.csr_array((60, 10**9)))
    assert "the limit is 100,000" in refusal(tmp_path, text=tmp_path / "words.npz")
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=100))
    assert "GB free" in refusal(tmp_path)


def test_an_existing_dataset_is_not_harmed(tmp_path):
    WRITERS["npz"](tmp_path, ROWS)
    first = import_dataset(tmp_path, tmp_path / "out")
    assert "already exists" in refusal(tmp_path, seed=1)
    assert inspect_dataset(tmp_path / "out", verify=True) == first


def test_a_corrupt_shard_is_not_carried_into_a_new_dataset(tmp_path):
    WRITERS["npz"](tmp_path, ROWS)
    import_dataset(tmp_path, tmp_path / "first")
    shard = tmp_path / "first" / "test-00000.parquet"
    shard.write_bytes(shard.read_bytes().replace(ROWS.image[55].tobytes(), ROWS.image[0].tobytes()))
    assert "test-00000.parquet is damaged" in refusal(tmp_path, tmp_path / "first")
