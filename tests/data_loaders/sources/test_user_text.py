"""Tables, label lists and matrices as spreadsheets and people save them."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csan_dist import UserError
from data_loaders.sources.captions import read_caption_table
from data_loaders.sources.catalog import read_features
from data_loaders.sources.class_folders import read_class_folders
from data_loaders.sources.label_values import read_labels
from data_loaders.sources.tables import read_table
from data_loaders.sources.text_files import TextFile

CELLS = st.text('ab é,;\t"|\n', max_size=6).map(lambda text: f"x{text}y")


def saved(folder, content, name="file.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Tags, by id; draft", ""], []]]),
    blank=st.sampled_from([[], [[]], [["", ""]]]),
    header=st.sampled_from([["id", "tags"], [" ID", "Tags "]]),
)
def test_any_way_of_saving_a_table_gives_its_cells(
    tmp_path_factory, rows, delimiter, ending, encoding, quoting, title, blank, header
):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting)
        writer.writerows([*title, header, *blank, *rows, *blank])
    table = read_table(path, ["id", "tags"])
    assert list(zip(table["id"], table["tags"], strict=True)) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,text\na.jpg,café\n".encode("cp1252"), "not UTF-8"),
        ("image,text\na.jpg,x\n".encode("utf-16"), "not UTF-8"),
        ("", "It is empty"),
        ("image,text\n", "no rows"),
        ("a.jpg,A cat,cat\n", "needs a header row with the columns: image, text"),
        ("image,text,text\na.jpg,x,y\n", "two columns are named 'text'"),
        (
            'image,text,label\na.jpg,"two\nlines",cat\nb.jpg,Big, red bus,bus\n',
            "line 4 has 4 cells, and the header has 3",
        ),
        ('image,text,label\na.jpg,"open\nb.jpg,x,bus\n', "line 2: a quotation mark"),
        ("image,text,label\na.jpg,x,cat\nb.jpg,cut o", "line 3 has 2 cells"),
        ("image,text,label\na.jpg,x,cat\na.jpg,y,dog\n", "line 3: a.jpg has the label 'dog' here and 'cat' on line 2"),
        ("image,text,split\na.jpg,x,train\n./a.jpg,y,test\n", "has the split 'test' here and 'train' on line 2"),
        ("image,text,label\na.jpg,,cat\n", "no image has a text"),
        ("image,text,label\n,x,cat\n", "line 2: the image cell is empty"),
        ("id,image,text\n1,a.jpg,x\n1,b.jpg,y\n", "line 3: the id '1' is already"),
    ],
)
def test_an_unclear_caption_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_caption_table(saved(tmp_path, content))


def test_captions_are_gathered_by_image(tmp_path):
    content = (
        'File Name;Caption;Class\r\np\\1.jpg;"Un\r\ncafé";\r\nq/1.jpg;b;b|a\r\np/1.jpg;c;cafe\u0301\r\nq/2.jpg;d;\r\n'
    )
    collection = read_caption_table(saved(tmp_path, content))
    assert collection.ids == ["p/1.jpg", "q/1.jpg", "q/2.jpg"]
    assert collection.paths[0] == tmp_path / "p" / "1.jpg"
    assert collection.captions == [["Un café", "c"], ["b"], ["d"]]
    assert collection.labels.names() == [["café"], ["a", "b"], []]


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg 1\nb.jpg 2\nc.jpg 10\n",
        "\ufeffa.jpg\t1\r\n\r\nb.jpg\t2\r\nc.jpg\t10",
        "Our list;;\n;;\na.jpg;1;\nb.jpg;2,0;\nc.jpg;10;\n",
        "Name,LABEL\na.jpg,1.0\nb.jpg,2.0\nc.jpg,10.0\n",
        "name label\na.jpg   1 \nb.jpg 2\nc.jpg 10\n",
        '"a.jpg","1"\n"b.jpg","2"\n"c.jpg","10"\n',
    ],
)
def test_label_lists(tmp_path, content):
    file = TextFile(saved(tmp_path, content, "list.txt"))
    assert read_labels([file.column("label")], [3])[0].names() == [["1"], ["2"], ["10"]]
    assert file.column("id").values().tolist() == ["a.jpg", "b.jpg", "c.jpg"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("potted plant\ntv monitor\ncat\n", [["potted plant"], ["tv monitor"], ["cat"]]),
        ("a.jpg 0 1 1\nb.jpg 1 0 0\nc.jpg 0 0 0\n", [["1", "2"], ["0"], []]),
        ("1.000000000000000000e+00\n2.000000000000000000e+00\n1.0e+01\n", [["1"], ["2"], ["10"]]),
        ("a.jpg\tn/a\nb.jpg\t1\nc.jpg\t2\n", [[], ["1"], ["2"]]),
        ("a,cat\nb,\nc,dog\n", [["cat"], [], ["dog"]]),
    ],
)
def test_other_kinds_of_list(tmp_path, content, names):
    assert read_labels([TextFile(saved(tmp_path, content, "list.txt")).column("label")], [3])[0].names() == names


@pytest.mark.parametrize(
    "content",
    [
        "0.5 -1 2e3\n1.25 0 7\n",
        "\ufeff0.5, -1, 2e3\r\n\r\n1.25, 0, 7",
        "Features;;\na;b;c\n0,5;-1;2000\n;;\n1,25;0;7\n",
        "0,5\t-1\t2000\t\n1,25\t0\t7\t\n",
        '0,1,2\n"0,5",-1,2000\n"1,25",0,7\n',
        '"0.5","-1","2000"\n"1.25","0","7"\n',
    ],
)
def test_text_matrices(tmp_path, content):
    np.testing.assert_array_equal(read_features(saved(tmp_path, content)), [[0.5, -1, 2000], [1.25, 0, 7]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n\n4,,6\n", "line 3 has 2 values, and line 1 has 3"),
        ("1 2 3\n4 x 6\n", "line 2: 'x' is not a number"),
        ("#N/A,2,3\n4,5,6\n", "line 1: '#N/A' is not a number"),
        ("1 2 3\n4 nan 6\n", "line 2 holds NaN"),
    ],
)
def test_an_unclear_text_matrix_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_features(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("images", "texts", "splits"),
    [
        ("", "", None),
        ("images/", "texts/", None),
        ("test/", "test/", ["test"] * 2),
        ("img/val/", "txt/val/", ["val"] * 2),
    ],
)
def test_class_folders(tmp_path, images, texts, splits):
    for name in ("bus", "train"):
        saved(tmp_path, "", f"{images}{name}/1.JPG")
        saved(tmp_path, "", f"{images}{name}/._1.JPG")
        saved(tmp_path, f"\ufeffA {name}.\r\n\r\nRed.\r\n", f"{texts}{name}/1.txt")
    collection = read_class_folders(tmp_path)
    assert collection.captions == [["A bus.", "Red."], ["A train.", "Red."]]
    assert collection.labels.names() == [["bus"], ["train"]]
    assert (collection.splits if splits is None else collection.splits.tolist()) == splits

    (tmp_path / f"{texts}bus/1.txt").unlink()
    assert read_class_folders(tmp_path).captions == [[], ["A train.", "Red."]]
    saved(tmp_path, "\n", f"{texts}train/1.txt")
    with pytest.raises(UserError, match=r"No image has a text: .*bus/1.JPG, for one, has no 1.txt"):
        read_class_folders(tmp_path)


@pytest.mark.parametrize(
    ("folders", "splits"), [(["gallery", "gallery"], None), (["gallery", "query"], ["database", "test"])]
)
def test_a_folder_is_a_database_only_beside_another_split(tmp_path, folders, splits):
    for folder, name in zip(folders, ["bus", "car"], strict=True):
        saved(tmp_path, "", f"{folder}/{name}/1.jpg")
        saved(tmp_path, "Red.", f"{folder}/{name}/1.txt")
    collection = read_class_folders(tmp_path)
    assert collection.labels.names() == [["bus"], ["car"]]
    assert (collection.splits if splits is None else collection.splits.tolist()) == splits


def test_a_caption_tables_other_columns_are_kept_by_image_or_by_caption(tmp_path):
    content = (
        "image,text,Unit Price,zip,rater,caption\n"
        "a.jpg,x,NA,007,1,p\na.jpg,,2.5,007,2,p\na.jpg,y,2.5,007,3,p\nb.jpg,,3,12,4,\n"
    )
    collection = read_caption_table(saved(tmp_path, content))
    assert collection.captions == [["x", "y"], []]
    assert {name: column.to_pylist() for name, column in collection.columns.items()} == {
        "Unit Price": [2.5, 3.0],
        "zip": ["007", "12"],
        "rater": [[1, 3], []],
        "user_caption": ["p", None],
    }
    assert "no classes. Its other columns were kept: Unit Price, zip, rater, caption." in collection.notes[0]


def test_a_word_among_numbered_labels_does_not_become_a_class(tmp_path):
    with pytest.raises(UserError, match="line 2: the label '#REF!' is not a number"):
        TextFile(saved(tmp_path, "a.jpg;1\nb.jpg;#REF!\nc.jpg;2\n")).column("label")
