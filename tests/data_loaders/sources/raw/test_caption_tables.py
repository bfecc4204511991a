"""Tables of captions, as programs and people write them."""

import csv
import json
import unicodedata

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csan_dist import UserError
from data_loaders.sources.tables import read_table
from tests.data_loaders.sources.raw.raw_files import items, items_with_problems, saved, shard

CAPTIONS = (
    st.lists(st.sampled_from([*"ab7é中,;|\t\"'\\#{}[=\n ", "NA", "p0.jpg", '""']), min_size=1, max_size=6)
    .map("".join)
    .filter(lambda text: text.strip() and not text.strip().startswith(("[", "=")))
)
IDS = st.sampled_from(["007", "1e5", "NA", "null", "a,b", 'a"b', "é", "1.10", "a b", "True", "9" * 25, "#1"])


def write_excel(frame, path):
    book = openpyxl.Workbook()
    for row in [["Our catalog"], [], list(frame), *frame.to_numpy().tolist()]:
        book.active.append(row)
    book.save(path)


def write_coco(frame, path):
    images = [{"id": row.id, "file_name": row.image} for row in frame.itertuples()]
    annotations = [{"image_id": row.id, "caption": row.text} for row in frame.itertuples()]
    path.write_text(json.dumps({"annotations": annotations[::-1], "images": images}))


def write_karpathy(frame, path):
    images = [{"id": row.id, "filename": row.image, "sentences": [{"raw": row.text}]} for row in frame.itertuples()]
    path.write_text(json.dumps({"images": images}))


def write_shard(frame, path):
    files = (
        {"jpg": b"x", "txt": " ".join(row.text.split()), "json": json.dumps({"id": row.id})}
        for row in frame.itertuples()
    )
    shard(path, [(f"p{n}.{ending}", content) for n, members in enumerate(files) for ending, content in members.items()])


FORMS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", quoting=csv.QUOTE_ALL),
    "a.xlsx": write_excel,
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "records.json": lambda frame, path: frame.to_json(path, orient="records"),
    "columns.json": lambda frame, path: frame.to_json(path),
    "split.json": lambda frame, path: frame.to_json(path, orient="split"),
    "coco.json": write_coco,
    "karpathy.json": write_karpathy,
    "a.tar": write_shard,
}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(rows=st.lists(st.tuples(IDS, CAPTIONS), min_size=1, max_size=4, unique_by=lambda row: row[0]))
def test_every_form_gives_the_same_rows_back(tmp_path_factory, rows):
    frame = pd.DataFrame([(f"p{n}.jpg", *row) for n, row in enumerate(rows)], columns=["image", "id", "text"])
    sources = [frame]
    for name, write in FORMS.items():
        sources.append(tmp_path_factory.getbasetemp() / name)
        write(frame, sources[-1])
    for source in sources:
        found = items(source)
        assert list(zip(found.ids, found.captions, strict=True)) == [(id, (" ".join(t.split()),)) for id, t in rows]
        assert [image.path.rpartition("/")[2] for image in found.images] == frame.image.tolist()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    captions=st.lists(
        st.text("ab \"',;|", max_size=6).map(lambda text: text.replace('""', "")), min_size=1, max_size=5
    ),
    delimiter=st.sampled_from(",;|\t"),
    has_header=st.booleans(),
)
def test_no_printed_row_is_lost_or_merged(tmp_path_factory, captions, delimiter, has_header):
    lines = [f"first.jpg{delimiter}a dog", *(f"p{n}.jpg{delimiter}{text}" for n, text in enumerate(captions))]
    content = "\n".join([f"image{delimiter}caption"] * has_header + lines)
    found = items(saved(tmp_path_factory.getbasetemp(), content, "printed.txt"))
    assert found.ids[1:] == [f"p{n}" for n in range(len(captions))]
    for read, written in zip(found.captions[1:], captions, strict=True):
        assert [letter for letter in "".join(read) if letter in "ab'"] == [
            letter for letter in written if letter in "ab'"
        ]


def test_stray_marks_keep_each_row_with_its_label(tmp_path):
    found = items(saved(tmp_path, 'image\ttext\tlabel\na.jpg\t"Open\tx\nb.jpg\tdoor\ty\nc.jpg\t12"\tz\n'))
    assert (found.captions, found.labels.names()) == ([('"Open',), ("door",), ('12"',)], [["x"], ["y"], ["z"]])


def test_rows_are_not_merged_where_their_first_cells_differ_in_form(tmp_path):
    path = saved(tmp_path, 'name,sku,text\nMug,1,"Open\nBig blue cap,2,12"\n')
    with pytest.raises(UserError, match="line 2: a quotation mark"):
        items(path, image_column="{sku}.jpg")


def test_marks_that_may_or_may_not_be_stray_are_settled_by_an_option(tmp_path):
    path = saved(tmp_path, 'sku,text\nA1,"Open\nB2,12"\n')
    with pytest.raises(UserError, match=r"(?s)line 2: a quotation mark.*--quoting none"):
        items(path, image_column="{sku}.jpg")
    assert items(path, image_column="{sku}.jpg", quoting="none").ids == ["A1", "B2"]
    assert items(path, image_column="{sku}.jpg", quoting="csv").captions == [("Open B2,12",)]


@pytest.mark.parametrize(
    "content",
    [
        "a.jpg#0\tone, two\na.jpg#1\tthree\n",
        "image,caption\na.jpg,one, two\na.jpg,three\n",
        "image caption\na.jpg one, two\na.jpg three\n",
        "image_name| comment_number| comment\na.jpg| 0| one, two\na.jpg| 1| three\n",
        "filepath\ttitle\ttags\na.jpg\tone, two\tx\na.jpg\tthree\tx\n",
        'filepath\ttitle\na.jpg\t"one,\ntwo"\na.jpg\tthree\0\n',
        "Title;Our photos\nimage;text\na.jpg;one, two\na.jpg;three\n",
        "image;caption;caption_2\na.jpg;one, two;three\n",
        "image;Caption 1;Caption 2;Caption 3\na.jpg;one, two;;three\n",
        "image;captions\na.jpg;['one, two', 'three']\n",
        "image;captions\na.jpg;['one, two' 'three']\n",
        'photo,text\na.jpg,"[""one, two"", ""three""]"\n',
    ],
)
def test_ways_to_give_an_image_two_captions(tmp_path, content):
    found = items(saved(tmp_path, content))
    assert (found.ids, found.captions) == (["a"], [("one, two", "three")])


def test_a_catalog_is_read_by_templates_and_keeps_its_columns(tmp_path):
    frame = pd.DataFrame({"SKU": [7, 12], "Name": ["Mug", "Cap"], "Dept": ["home", "wear"], "Price": [2.5, "n/a"]})
    frame["sizes"] = ["['S', 'M']", "[]"]
    with pd.ExcelWriter(tmp_path / "shop.xlsx") as book:
        for sheet in ("old", "new"):
            frame.assign(Name=frame.Name + f" {sheet}").to_excel(book, sheet_name=sheet, index=False)
    options = {"image_column": "img/{SKU:04d}.jpg", "text_column": "{Name}, {dept}", "label_column": "dept"}
    with pytest.raises(UserError, match=r"old, new.*shop.xlsx:SHEET"):
        items(tmp_path / "shop.xlsx", **options)
    found = items(f"{tmp_path}/shop.xlsx:new", id_column="sku", **options)
    assert found.paths == [f"{tmp_path}/img/0007.jpg", f"{tmp_path}/img/0012.jpg"]
    assert (found.ids, found.captions[0], found.labels.classes) == (["7", "12"], ("Mug new, home",), ("home", "wear"))
    assert [found.columns[name].to_pylist() for name in ("Price", "sizes")] == [[2.5, None], [["S", "M"], []]]
    assert "These were not: old" in found.notes[0]


@pytest.mark.parametrize(
    ("template", "cell"),
    [
        *(("img/{id}.jpg", cell) for cell in ("../../a", "..\\..\\a")),
        *(("{id}.jpg", cell) for cell in ("/srv/a", "C:/a", "~/a", "s3://bucket/a")),
        ("../{id}.jpg", "a"),
    ],
)
def test_a_template_stays_inside_its_source(tmp_path, template, cell):
    found = items_with_problems(saved(tmp_path / "source", f"id,text\n{cell},x\n"), image_column=template)
    assert not found.images and "leads out of" in found.problems[0].cause


@pytest.mark.parametrize("template", ["{id.__class__}", "{id!r}", "{id:>999999999}", "{}", "{id"])
def test_a_template_only_names_columns(tmp_path, template):
    with pytest.raises(UserError, match=r"is no template|needs a header row"):
        items(saved(tmp_path, "id,text\n1,x\n"), image_column=template)


@pytest.mark.parametrize(
    "cell",
    [
        "my pics\\CAFÉ.JPG",
        unicodedata.normalize("NFD", "My Pics/Café.jpg"),
        "My%20Pics/Caf%C3%A9.jpg",
        "D:\\Users\\kim\\My Pics\\Café.jpg",
        "\\\\nas\\share\\My Pics\\Café.jpg",
        "/Users/kim/elsewhere/My Pics/Café.jpg",
        "file:///C:/data/My%20Pics/Caf%C3%A9.jpg",
    ],
)
def test_a_path_is_found_as_another_system_spells_it(tmp_path, cell):
    image = saved(tmp_path, "", "My Pics/Café.jpg")
    saved(tmp_path, "", "Café.jpg")
    found = items(saved(tmp_path, f"image,text\n{cell},x\nMy Pics/Café.jpg,y\n"))
    assert (found.paths, found.captions) == ([str(image)], [("x", "y")])


@pytest.mark.parametrize(
    ("rows", "message"), [("A.JPG,x", "could be .*A.jpg or .*a.jpg"), ("C:/cats/a.jpg,x\nC:/dogs/a.jpg,y", "--images")]
)
def test_a_path_that_could_be_two_files_is_refused(tmp_path, rows, message):
    for name in ("a.jpg", "A.jpg"):
        saved(tmp_path, "", name)
    with pytest.raises(UserError, match=message):
        items(saved(tmp_path, f"image,text\n{rows}\n"))


def test_karpathys_folders_and_splits_and_cocos_orphans(tmp_path):
    image = {"filepath": "val2014", "filename": "a.jpg", "split": "restval", "sentences": [{"raw": "x", "tokens": []}]}
    found = items(saved(tmp_path, json.dumps({"images": [image]}), "k.json"))
    assert (found.paths, found.splits.tolist()) == ([f"{tmp_path}/val2014/a.jpg"], ["train"])
    coco = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 2, "caption": "x"}]}
    with pytest.raises(UserError, match="annotation 0: No image has the id '2'"):
        items(saved(tmp_path, json.dumps(coco), "c.json"))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "records.json"])
def test_any_table_of_labels_may_be_in_a_typed_form_and_a_cut_one_is_refused(tmp_path, name):
    frame = pd.DataFrame({"ID": [7, 8], "Class": ["cat", "dog"]})
    FORMS[name](frame, tmp_path / name)
    for source in (frame.set_index("ID"), tmp_path / name):
        table = read_table(source, ["id", "label"], {"label": ["class"]})
        assert (table["id"], table["label"]) == (["7", "8"], ["cat", "dog"])
    with pytest.raises(UserError, match=r"cannot be read as|is not JSON"):
        items(saved(tmp_path, (tmp_path / name).read_bytes()[:-9], name))


def test_oversized_containers_are_refused_unread(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "image"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="XFD1048576, and the limit is 100,000,000 cells"):
        items(tmp_path / "a.xlsx")
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(UserError, match="the limit for its form is 2,147,483,648"):
        items(tmp_path / "a.json")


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
            "line 4: It has 4 cells, and the header has 3",
        ),
        ('image,text,label\na.jpg,"open\nb.jpg,x,bus\n', "line 2: a quotation mark"),
        ("image,text,label\na.jpg,x,cat\nb.jpg,cut o", "line 3: It has 2 cells"),
        ("image,text,label\na.jpg,x,cat\na.jpg,y,dog\n", "a.jpg has the label 'cat', and 'dog' at .*line 3"),
        ("image,text,split\na.jpg,x,train\n./a.jpg,y,test\n", "has the split 'train', and 'test' at .*line 3"),
        ("image,title,description\na.jpg,x,y\n", "title, description. Name one with --text-column"),
        ("sku,name\n1,x\n", "Name its own columns with --image-column"),
        ("a.jpg 1\nb.jpg 2\n", "may not be a caption"),
        ("image,text,label\n,x,cat\n", "line 2: The image cell is empty"),
        ("id,image,text\n1,a.jpg,x\n1,b.jpg,y\n", "line 3: The id '1' is already"),
    ],
)
def test_an_unclear_caption_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        items(saved(tmp_path, content))


def test_captions_are_gathered_by_image(tmp_path):
    content = (
        'File Name;Caption;Class\r\np\\1.jpg;"Un\r\ncafé";\r\nq/1.jpg;b;b|a\r\np/1.jpg;c;cafe\u0301\r\nq/2.jpg;d;\r\n'
    )
    collection = items(saved(tmp_path, content))
    assert collection.ids == ["p/1.jpg", "q/1.jpg", "q/2.jpg"]
    assert collection.paths[0] == str(tmp_path / "p" / "1.jpg")
    assert collection.captions == [("Un café", "c"), ("b",), ("d",)]
    assert collection.labels.names() == [["café"], ["a", "b"], []]


def test_a_caption_tables_other_columns_are_kept_by_image_or_by_caption(tmp_path):
    content = (
        "image,text,Unit Price,zip,rater,caption\n"
        "a.jpg,x,NA,007,1,p\na.jpg,,2.5,007,2,p\na.jpg,y,2.5,007,3,p\nb.jpg,,3,12,4,\n"
    )
    collection = items(saved(tmp_path, content))
    assert collection.captions == [("x", "y"), ()]
    assert {name: column.to_pylist() for name, column in collection.columns.items()} == {
        "Unit Price": [2.5, 3.0],
        "zip": ["007", "12"],
        "rater": [[1, 3], []],
        "user_caption": ["p", None],
    }
    assert "no classes. The other columns were kept: Unit Price, zip, rater, caption." in collection.notes[0]


def test_a_merged_cell_counts_for_all_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "text", "label"], ["a.jpg", "x", "cat"], ["b.jpg", "y"], ["c.jpg", "z"]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(tmp_path / "a.xlsx")
    assert items(tmp_path / "a.xlsx").labels.names() == [["cat"], ["cat"], []]
