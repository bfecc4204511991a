"""Exports of data frames, shards and other forms: each row keeps its own vectors, label and columns."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from user_files import read_back, sample_rows, save_v73

from csan_dist import UserError, import_dataset
from data_loaders.sources.catalog import read_features

ROWS = sample_rows()
IDS = [f"n{row}" for row in range(60)]
ORDER = np.random.default_rng(1).permutation(60)


def assert_rows_kept(dataset, ids=None, rows=60, labels=ROWS.label):
    """Each stored item is found by its image, and must have that row's text, label and id."""
    stored = read_back(dataset)
    images = np.stack(stored.image)
    assert images.shape == ROWS.image[:rows].shape
    found = abs(images[:, None] - ROWS.image).sum(axis=2).argmin(axis=1)
    assert sorted(found) == list(range(rows))
    np.testing.assert_allclose(images, ROWS.image[found], atol=1e-6)
    np.testing.assert_allclose(np.stack(stored.text), ROWS.text[found], atol=1e-6)
    if labels is not None:
        assert stored.label.tolist() == list(map(str, labels[found]))
    if ids is not None:
        assert stored.id.tolist() == [str(ids[row]) for row in found]
    return stored.set_index(found).sort_index()


VECTOR_FORMS = {
    "numbered columns": lambda matrix: pd.DataFrame(matrix),
    "named columns": lambda matrix: pd.DataFrame(matrix).add_prefix("f"),
    "JSON": lambda matrix: pd.DataFrame({"embedding": [json.dumps(row) for row in matrix.tolist()]}),
    "NumPy's print": lambda matrix: pd.DataFrame({"vec": [np.array2string(row, 40) for row in matrix]}),
    "NumPy's scalars": lambda matrix: pd.DataFrame({"vec": [str(list(row)) for row in matrix]}),
}
CONTAINERS = {
    "csv": lambda frame, path: frame.to_csv(path.with_suffix(".csv"), index=False),
    "csv with an index": lambda frame, path: frame.reset_index(drop=True).to_csv(path.with_suffix(".csv")),
    "quoted tsv": lambda frame, path: frame.to_csv(path.with_suffix(".tsv"), sep="\t", quoting=csv.QUOTE_ALL),
    "parquet": lambda frame, path: frame.rename(columns=str).to_parquet(path.with_suffix(".parquet")),
    "memory": lambda frame, path: frame,
}
HOSTILE_IDS = st.text("a1 é,;\t\"'|/[.", max_size=5).map(lambda text: f"x{text}y")


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    ids=st.one_of(
        *(st.lists(ids, min_size=24, max_size=24, unique=True) for ids in (HOSTILE_IDS, st.integers(0, 10**15)))
    ),
    forms=st.tuples(*[st.sampled_from(sorted(VECTOR_FORMS))] * 2),
    container=st.sampled_from(sorted(CONTAINERS)),
    names=st.tuples(*[st.sampled_from(["id", "Image ID", "sku", "photo", "file_name"])] * 3),
    seed=st.integers(0, 99),
)
def test_tables_in_any_form_and_order_give_the_same_rows(tmp_path_factory, ids, forms, container, names, seed):
    if set(ids) in (set(range(24)), set(range(1, 25))):
        ids = [number + 2 for number in ids]  # Such ids cannot be told from row numbers.
    folder, rng = tmp_path_factory.mktemp("export"), np.random.default_rng(seed)
    frames = {
        "image": VECTOR_FORMS[forms[0]](ROWS.image[:24]),
        "text": VECTOR_FORMS[forms[1]](ROWS.text[:24]),
        "labels": pd.DataFrame({"label": ROWS.label[:24]}),
    }
    for (role, frame), name in zip(frames.items(), names, strict=True):
        frame.insert(0, name, ids)
        frames[role] = CONTAINERS[container](frame.iloc[rng.permutation(24)], folder / role)
    import_dataset(out=folder / "out", **(frames if container == "memory" else {"sources": folder}))
    assert_rows_kept(folder / "out", ids, rows=24)


@pytest.mark.parametrize(
    "options",
    [{}, {"labels": "{}/meta.csv"}, {"labels": "{}/meta.csv:label", "ids": "none"}, {"ids": "{}/meta.csv:photo"}],
)
def test_a_table_is_joined_by_id_whichever_options_are_given(tmp_path, options):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, id=IDS)
    table = pd.DataFrame({"photo": IDS, "label": ROWS.label, "split": ROWS.split, "price": np.arange(60) / 2})
    table.iloc[ORDER].to_csv(tmp_path / "meta.csv", index=False)
    import_dataset(tmp_path, tmp_path / "out", **{key: value.format(tmp_path) for key, value in options.items()})
    stored = assert_rows_kept(tmp_path / "out", range(60) if options.get("ids") == "none" else IDS)
    assert stored.price.tolist() == table.price.tolist()
    assert (stored.split == "test").tolist() == (table.split == "test").tolist()


@pytest.mark.parametrize("line", ["my photo {0}.jpg {1}", "C:\\photos\\my photo {0}.JPG\t{1}", "my photo {0} {1}"])
def test_a_list_without_a_header_is_joined_by_all_that_stands_before_its_label(tmp_path, line):
    ids = [f"my photo {row}.jpg" for row in range(60)]
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, id=ids)
    (tmp_path / "labels.txt").write_text("\n".join(line.format(row, ROWS.label[row]) for row in ORDER))
    import_dataset(tmp_path, tmp_path / "out")
    assert_rows_kept(tmp_path / "out", ids)


def test_an_index_without_a_header_holds_ids(tmp_path):
    for name, values in {"image": ROWS.image, "text": ROWS.text, "labels": {"label": ROWS.label}}.items():
        pd.DataFrame(values, index=IDS).sample(frac=1, random_state=len(name)).to_csv(tmp_path / f"{name}.csv")
    import_dataset(tmp_path, tmp_path / "out")
    assert_rows_kept(tmp_path / "out", IDS)


def test_a_file_of_ids_gives_the_order_of_the_features(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"image": ROWS.image, "text": ROWS.text, "ids": IDS}.items():
        np.save(name, values)
    pd.DataFrame({"id": IDS, "label": ROWS.label}).iloc[ORDER].to_csv("labels.csv", index=False)
    assert not [note for note in import_dataset(".", "out").notes if "Not used" in note]
    assert_rows_kept(tmp_path / "out", IDS)


@pytest.mark.parametrize("container", ["csv", "memory"])
def test_columns_of_zeros_and_ones_name_the_classes(tmp_path, container):
    table = pd.get_dummies(pd.Series(ROWS.label, pd.Index(IDS, name="id"))).add_prefix("c").reset_index()
    frame = CONTAINERS[container](table.iloc[ORDER], tmp_path / "labels")
    labels = tmp_path / "labels.csv" if frame is None else frame
    splits = pd.DataFrame({"sku": IDS, "fold": ROWS.split}).iloc[ORDER]
    import_dataset({"image": ROWS.image, "text": ROWS.text, "id": IDS}, tmp_path / "out", labels=labels, splits=splits)
    stored = assert_rows_kept(tmp_path / "out", IDS, labels=np.char.add("c", ROWS.label.astype(str)))
    assert stored.index[stored.split == "test"].tolist() == list(range(48, 60))


def test_json_lines_hold_features(tmp_path):
    frame = pd.DataFrame({"id": IDS, "image": ROWS.image.tolist(), "text": ROWS.text.tolist(), "label": ROWS.label})
    frame.to_json(tmp_path / "f.jsonl", orient="records", lines=True)
    import_dataset(tmp_path / "f.jsonl", tmp_path / "out")
    assert_rows_kept(tmp_path / "out", IDS)


def test_rows_that_only_one_file_has_are_counted(tmp_path):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, id=IDS)
    pd.DataFrame({"name": ["a", "b", *IDS[2:]], "label": ROWS.label}).to_csv(tmp_path / "labels.csv", index=False)
    summary = import_dataset(tmp_path, tmp_path / "out")
    assert summary.unlabelled == 2
    assert "2 items have no row there, such as 'n0'. 2 of its rows name no item, such as 'a'." in summary.notes[1]


def test_texts_find_their_images_by_id(tmp_path):
    owner = np.random.default_rng(0).permutation(np.repeat(np.arange(60), 5))
    images = pd.DataFrame({"id": np.arange(60), "vector": list(ROWS.image)})
    texts = pd.DataFrame({"id": np.arange(300), "image_id": owner, "vector": list(ROWS.text[owner])})
    summary = import_dataset(image=images, text=texts, out=tmp_path / "out")
    assert summary.captions == 300
    assert_rows_kept(tmp_path / "out", range(60), labels=None)
    with pytest.raises(UserError, match="no image has the id '59'"):
        import_dataset(image=images[:59], text=texts.drop(columns="id"), out=tmp_path / "lacking")


@pytest.mark.parametrize(
    ("image_columns", "label_columns", "message", "settled"),
    [
        ({"id": range(60)}, {"rank": ORDER}, "may be ids or mere row numbers", {"join_on": "rank"}),
        ({"id": IDS}, {"a": np.array(IDS)[ORDER], "b": IDS}, "pair different rows", {"join_on": "a"}),
        ({"id": np.array(IDS)[ORDER]}, {"id": range(60)}, "share few ids or none", None),
    ],
)
def test_a_doubtful_join_is_refused_with_the_option_that_settles_it(
    tmp_path, image_columns, label_columns, message, settled
):
    arrays = {"image": ROWS.image, "text": ROWS.text, **image_columns}
    labels = pd.DataFrame({**label_columns, "label": ROWS.label[ORDER] if settled else ROWS.label})
    with pytest.raises(UserError, match=f"(?s){message}.*--join-on"):
        import_dataset(arrays, tmp_path / "out", labels=labels)
    import_dataset(arrays, tmp_path / "out", labels=labels, **settled or {"join_on": "none"})
    assert_rows_kept(tmp_path / "out")


def test_features_without_ids_need_to_be_told_which_file_is_in_their_order(tmp_path):
    np.save(tmp_path / "image.npy", ROWS.image)
    pd.DataFrame(ROWS.text, index=pd.Index(IDS, name="id")).to_csv(tmp_path / "text.csv")
    pd.DataFrame({"id": IDS, "label": ROWS.label}).iloc[ORDER].to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(UserError, match="--ids FILE:COLUMN"):
        import_dataset(tmp_path, tmp_path / "out")
    import_dataset(tmp_path, tmp_path / "out", ids=f"{tmp_path}/text.csv:id")
    assert_rows_kept(tmp_path / "out", IDS)


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path),
        lambda frame, path: frame.to_csv(path, header=False),
        lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
        lambda frame, path: frame.set_axis(IDS).to_csv(path, sep=" ", index_label=False),
        lambda frame, path: frame.reset_index(names="Unnamed: 0").to_csv(path),
        lambda frame, path: frame.set_axis(list("abcdefg"), axis=1).assign(Label=ROWS.label).to_csv(path, index=False),
    ],
)
def test_an_index_or_a_label_is_no_feature(tmp_path, save):
    save(pd.DataFrame(ROWS.image), tmp_path / "f.csv")
    np.testing.assert_array_equal(read_features(tmp_path / "f.csv"), ROWS.image)


@pytest.mark.parametrize("title", ["Report,,", "sep=,", "Features, final", ",Features,"])
def test_a_title_is_not_taken_for_the_header_of_an_index(tmp_path, title):
    np.savetxt(tmp_path / "f.csv", ROWS.image[:, :3], delimiter=",", header=title, comments="")
    np.testing.assert_array_equal(read_features(tmp_path / "f.csv"), ROWS.image[:, :3])


@pytest.mark.parametrize("container", ["csv with an index", "parquet", "memory"])
@pytest.mark.parametrize("as_lists", [True, False])
def test_one_table_holds_both_modalities(tmp_path, container, as_lists):
    frame = pd.DataFrame({"image": "a.jpg", "label": ROWS.label, "id": IDS, "price": np.arange(60) / 2})
    for name, matrix in {"image_emb": ROWS.image, "text_emb": ROWS.text}.items():
        frame = frame.join(
            pd.DataFrame({name: matrix.tolist()}) if as_lists else pd.DataFrame(matrix).add_prefix(f"{name}_")
        )
    source = CONTAINERS[container](frame, tmp_path / "all")
    summary = import_dataset(tmp_path if source is None else source, tmp_path / "out")
    assert_rows_kept(tmp_path / "out", IDS)
    assert summary.columns == ["user_image", "price"]


def test_a_vector_that_was_printed_in_part_is_refused(tmp_path):
    pd.DataFrame({"id": [1], "vector": [np.ones(2000)]}).to_csv(tmp_path / "f.csv", index=False)
    with pytest.raises(UserError, match="line 2: the vector was shortened"):
        read_features(tmp_path / "f.csv")


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["['a b', \"c's\"]", '["a b"]', "[]"], [["a b", "c's"], ["a b"], []]),
        (["['a' 'b']", "[np.str_('a')]", "('a', 'b')"], [["a", "b"], ["a"], ["a", "b"]]),
        (["[3, 7]", "[7]", "[3 7]"], [["3", "7"], ["7"], ["3", "7"]]),
        (["[0, 1, 1]", "[1. 0. 0.]", "[0, 0, 0]"], [["1", "2"], ["0"], []]),
    ],
)
def test_labels_written_as_lists_are_lists(tmp_path, cells, names):
    pd.DataFrame({"label": cells * 20}).to_csv(tmp_path / "labels.csv", index=False)
    import_dataset(image=ROWS.image, text=ROWS.text, labels=tmp_path / "labels.csv", out=tmp_path / "out")
    assert list(map(list, assert_rows_kept(tmp_path / "out", labels=None).label)) == names * 20


def test_five_times_as_many_texts_go_to_the_images_in_order(tmp_path):
    for word, image, text, _ in ROWS.parts():
        np.save(tmp_path / f"{word}_ims.npy", image)
        np.save(tmp_path / f"{word}_caps.npy", text.repeat(5, axis=0))
    summary = import_dataset(tmp_path, tmp_path / "out")
    assert (summary.captions, summary.splits["test"]) == (300, 12)
    assert "five times as many" in summary.notes[1]
    assert_rows_kept(tmp_path / "out", labels=None)


@pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])
@pytest.mark.parametrize("one_each", [False, True])
def test_the_hashing_layout_of_all_rows(tmp_path, save, one_each):
    arrays = {"XAll": ROWS.image, "YAll": ROWS.text, "LAll": np.eye(3)[ROWS.label - 1]}
    files = {f"flickr-{key.lower()}": {key: value} for key, value in arrays.items()} if one_each else {"f": arrays}
    for name, content in files.items():
        save(tmp_path / f"{name}.mat", content)
    import_dataset(tmp_path, tmp_path / "out")
    assert_rows_kept(tmp_path / "out", labels=ROWS.label - 1)


def test_shards_are_read_in_numeric_order_with_their_metadata(tmp_path):
    for name in ("img_emb", "text_emb", "metadata"):
        (tmp_path / name).mkdir()
    for number, rows in enumerate(np.split(np.arange(60), 12)):
        np.save(tmp_path / f"img_emb/img_emb_{number}.npy", ROWS.image[rows])
        np.save(tmp_path / f"text_emb/text_emb_{number:02}.npy", ROWS.text[rows])
        metadata = pd.DataFrame({"caption": np.array(IDS)[rows], "width": 256})
        metadata.to_parquet(tmp_path / f"metadata/metadata_{number}.parquet")
    assert import_dataset(tmp_path, tmp_path / "out").columns == ["caption", "width"]
    assert assert_rows_kept(tmp_path / "out", range(60), labels=None).caption.tolist() == IDS

    np.save(tmp_path / "text_emb/text_emb_00.npy", ROWS.text[:4])
    np.save(tmp_path / "text_emb/text_emb_01.npy", ROWS.text[4:10])
    with pytest.raises(UserError, match=r"Shard 0 has 5 rows in .*img_emb, and 4 in"):
        import_dataset(tmp_path, tmp_path / "shifted")


def test_files_that_were_not_used_are_named(tmp_path):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, label=ROWS.label)
    np.save(tmp_path / "audio.npy", ROWS.text)
    (tmp_path / "more.xlsx").touch()
    assert "Not used: audio.npy, more.xlsx." in import_dataset(tmp_path, tmp_path / "out").notes


@pytest.mark.parametrize(
    ("test", "width", "same_text", "note"),
    [
        (slice(48, 60), 1, True, "10 of the 12 test rows are also in train or val"),
        (slice(12), 1, True, "All 12 test rows are also in train or val"),
        (slice(35, 47), 1, True, "5 of the 12 test rows are also in train or val"),
        (slice(35, 47), 3, False, "5 of the 12 test rows are also in train or val"),
        (slice(35, 47), 1, False, None),
    ],
)
def test_held_out_rows_that_occur_in_train_are_counted(tmp_path, test, width, same_text, note):
    image, parts = np.tile(ROWS.image, width), [slice(40), slice(50, 60), test]
    texts = [ROWS.text[part] + (0 if same_text else number) for number, part in enumerate(parts)]
    summary = import_dataset(image=[image[part] for part in parts], text=texts, out=tmp_path / "out")
    assert [line.partition(",")[0] for line in summary.notes if "also in" in line] == ([note] if note else [])


def test_rows_whose_image_equals_their_text_are_not_the_same_row(tmp_path):
    notes = import_dataset(image=ROWS.image, text=ROWS.image, out=tmp_path / "out").notes
    assert not [line for line in notes if "also in" in line]


def test_arrays_in_memory_give_the_dataset_that_their_file_gives(tmp_path):
    np.savez(tmp_path / "f.npz", image=ROWS.image, text=ROWS.text, label=np.array(list("-abc"))[ROWS.label], id=IDS)
    options = {"labels": pd.Series(ROWS.label), "ids": IDS, "classes": ["a", "b", "c"]}
    from_memory = import_dataset(image=ROWS.image, text=ROWS.text.tolist(), out=tmp_path / "memory", **options)
    assert from_memory.fingerprint == import_dataset(tmp_path / "f.npz", tmp_path / "file").fingerprint
    with pytest.raises(UserError, match="<image> should be a path, a data frame or an array"):
        import_dataset(image=3, text=ROWS.text, out=tmp_path / "out")
