"""Tables, label lists and matrices as spreadsheets and people save them."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csan_dist import UserError
from data_loaders.sources.catalog import read_features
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


def test_a_word_among_numbered_labels_does_not_become_a_class(tmp_path):
    with pytest.raises(UserError, match="line 2: the label '#REF!' is not a number"):
        TextFile(saved(tmp_path, "a.jpg;1\nb.jpg;#REF!\nc.jpg;2\n")).column("label")
