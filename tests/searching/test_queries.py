"""Filters, results of the query's own modality, batches of unlike queries, and the export."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import csan_dist
from csan_dist import Index, UserError
from csan_dist.cli.search import describe
from csan_dist.searching import nearest, screen
from csan_dist.searching.export import export_index
from csan_dist.searching.filters import parse_where
from csan_dist.searching.item_table import ItemTable
from csan_dist.searching.results import Query
from data_loaders.common.storage import Location
from tests.support import csan


@pytest.fixture(scope="module")
def items(catalog):
    return catalog(300)


def built(model, items, folder, **options):
    items.to_parquet(folder / "items.parquet")
    csan_dist.build_index(model, folder / "items.parquet", folder / "index", **options)
    return Index(folder / "index")


@pytest.fixture(scope="module")
def index(models, items, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screen, "LEAST_BYTES", 0)
        yield built(models(), items, tmp_path_factory.mktemp("queries"), approximate=True).preload()


def ids(results):
    return [hit.id for hit in results.results]


@given(st.integers(0, 999), st.integers(1, 60), st.integers(1, 70), st.sampled_from([0, 0.05, 0.6]), st.booleans())
def test_top_k_of_allowed_rows_is_the_head_of_their_sort(seed, size, k, share, is_shared):
    rng = np.random.default_rng(seed)
    asking, gallery = (rng.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (5, size))
    allowed, names = rng.random((1 if is_shared else 5, size)) < share, rng.permutation(size)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            ("_SCORES_AT_ONCE", 20 + seed % 100),
            ("_QUERIES_AT_ONCE", 3),
            ("_PIECE_BYTES", 30),
            ("_LEAST_PIECES_A_THREAD", 1),
        ):
            patch.setattr(nearest, name, value)
        _, found = nearest.top_k(asking, gallery, k, allowed, names)
    for query, mask, its_found in zip(asking, np.broadcast_to(allowed, (5, size)), found, strict=True):
        expected = sorted(zip(-(gallery @ query)[mask], names[mask], strict=True))[:k]
        assert its_found[its_found != nearest.NO_ITEM].tolist() == [name for _, name in expected]


@given(
    st.integers(0, 999),
    st.integers(1, 12),
    st.sampled_from([None, 0.02, 0.5]),
    st.sampled_from(["plain", "near ties", "one large dimension", "constant dimension", "zero query"]),
)
def test_the_screen_never_rules_out_a_true_result(seed, k, share, kind):
    rng = np.random.default_rng(seed)
    asking, gallery = (rng.normal(size=(rows, 1 + seed % 70)).astype(np.float32) for rows in (3, 400))
    if kind == "near ties":  # The leaders differ by far less than a code's step.
        gallery[:50] = 3 * np.sign(asking[0]) + 0.01 * gallery[:50]
    gallery[:, 0] = {"one large dimension": 1000 * gallery[:, 0], "constant dimension": 5}.get(kind, gallery[:, 0])
    asking[1] *= kind != "zero query"
    allowed, coded = share and rng.random((3, 400)) < share, screen.Screen(gallery)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screen, "LEAST_BYTES", 0)
        scores, found = coded.top_k(asking, k, allowed, np.arange(400))
    expected = np.where(True if allowed is None else allowed, asking.astype(float) @ gallery.T, -np.inf)
    best, candidates = -np.sort(-expected)[:, :k], coded.candidates(asking, k, allowed)
    assert candidates[(expected >= best[:, -1:]) & np.isfinite(expected)].all()
    np.testing.assert_allclose(scores, best, rtol=1e-5, atol=1e-4)
    assert ((found == nearest.NO_ITEM) == np.isinf(best)).all()
    assert kind != "plain" or candidates.sum(axis=1).max() < 80


@given(
    st.sets(st.sampled_from(["red", "green", "a=b", "pink"]), min_size=1), st.integers(2019, 2023), st.integers(1, 40)
)
def test_filtered_results_equal_brute_force_even_on_an_approximate_index(index, items, colours, year, k):
    query = np.random.default_rng(k).normal(size=8)
    scores = index.model.embed(np.stack(items.image), "image", "gallery") @ index.model.embed(query, "text")
    expected = items.assign(score=scores).query("colour in @colours and year == @year").nlargest(k, "score")
    where = parse_where([*(f"colour={colour}" for colour in colours), f"year={year}"])
    found = index.search(features=query, modality="text", k=k, where=where).to_frame()
    assert found.id.tolist() == expected.id.tolist()
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-5)
    assert expected.empty or found[["colour", "year"]].values.tolist() == expected[["colour", "year"]].values.tolist()


TYPED = pa.table(
    {
        "id": ["a", "b", "c", "d"],
        "label": [["x", "y", "x"], ["x"], [], None],
        "price": pa.array([9.99, 10, float("nan"), None], pa.float32()),
        "code": [2**53 + 1, 2**53, 7, None],
        "sold": [True, False, True, None],
        "day": [datetime.date(2024, 1, 2)] * 2 + [None] * 2,
        "at": [datetime.datetime(2024, 1, 2, 3, 4)] + [None] * 3,
        "size": pa.array(["007", "7", "", None]).dictionary_encode(),
        "user_score": [1, 1, 2, 2],
        "none": pa.nulls(4),
        "box": [{"w": 1}] * 4,
    }
)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"label": "x"}, "ab"),
        ({"category": ["y", None]}, "acd"),
        ({"price": "9.990"}, "a"),
        ({"price": 10}, "b"),
        ({"price": ""}, "cd"),
        ({"code": "9007199254740993"}, "a"),
        ({"code": np.array([7.0, 7.5])}, "c"),
        ({"sold": "False"}, "b"),
        ({"sold": True, "Day": "2024-01-02"}, "a"),
        ({"at": "2024-01-02 03:04"}, "a"),
        ({"size": 7}, "b"),
        ({"size": None}, "cd"),
        ({"score": "2"}, "cd"),
        ({"none": "x"}, ""),
        ({"id": []}, ""),
    ],
)
def test_a_filter_reads_its_value_as_the_column_holds_it(where, expected):
    assert "".join(np.array(list("abcd"))[ItemTable(TYPED).matching(where)]) == expected


def test_columns_are_json_and_only_those_that_form_groups_are_offered():
    table = ItemTable(TYPED)
    records = json.loads(json.dumps(table.records(range(4)), allow_nan=False))
    assert (records[0]["columns"]["at"], records[2]["columns"]["price"]) == ("2024-01-02T03:04:00", None)
    assert table.filter_values(2) == {
        "label": [("x", 2), ("y", 1)],
        "sold": [(True, 2), (False, 1)],
        "day": [("2024-01-02", 2)],
        "user_score": [(1, 2), (2, 2)],
    }
    for where, message in [
        ({"prize": 1}, "Did you mean 'price'"),
        ({"code": "many"}, "not a value of the kind"),
        ({"box": 1}, "nested"),
        ({"id": [["a"]]}, "a value or a list"),
        ("id=a", "maps columns"),
    ]:
        with pytest.raises(UserError, match=message):
            table.matching(where)


@pytest.mark.parametrize("method", ["csan", "cmsal", "smdcr", "dcmh"])
def test_within_a_modality_a_twin_is_nearest_and_the_item_itself_is_left_out(models, items, tmp_path, method):
    index = built(models(method), pd.concat([items, items[:1].assign(id="twin")]), tmp_path, modality="image")
    by_id = index.search(id="item0", modality="image", among="image", k=301)
    by_features = index.search(features=items.image[0], modality="image", among="image", k=301)
    assert (by_id.modality, len(by_id.results), "item0" in ids(by_id)) == ("image", 300, False)
    scores = {hit.id: hit.score for hit in by_features.results}
    assert scores["twin"] == pytest.approx(by_features.results[0].score, abs=1e-5)
    assert [hit.score for hit in by_id.results] == pytest.approx([scores[id] for id in ids(by_id)], abs=1e-4)
    if method == "csan":  # The hubness penalty is between images and texts, so this is a plain cosine.
        assert index.card.cross_modal_dimensions and scores["twin"] == pytest.approx(1, abs=1e-5)


def test_unlike_queries_get_together_what_each_gets_alone_in_any_thread(index, items):
    queries = [
        Query("text", features=items.text[1], k=3, where={"year": 2021}),
        Query("text", id="nobody"),
        Query("image", id="item5", k=20, among="image", exact=True),
        Query("text", features=[1.0]),
        Query("text", features=items.text[4], k=2, exact=True),
        Query("image", features=items.image[2], k=4),
        Query("text", id="item7", where={"colour": "pink"}),
        Query("text", id="item7", k=0),
    ]

    def alone(query):
        try:
            return ids(index.search(**vars(query)))
        except UserError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        expected = list(pool.map(alone, queries))
    assert [str(one) if isinstance(one, UserError) else ids(one) for one in index.search_each(queries)] == expected
    assert [isinstance(one, str) for one in expected] == [False, True, False, True, False, False, False, True]


def test_the_command_filters_and_says_when_nothing_matches(models, items, tmp_path):
    index = built(models(), items.drop(columns="text").assign(caption="A long \x1b[2Jcaption " * 9), tmp_path)
    query = ["--id=item3", "--from=image", "--among=image", "--where=colour=a=b", "--where=year=2020", "--json"]
    found = index.search(id="item3", modality="image", among="image", where={"colour": "a=b", "year": 2020})
    assert json.loads(csan("search", tmp_path / "index", *query).stdout) == found.model_dump()
    assert "A long  [2Jcaption" in describe(found) and max(map(len, describe(found).splitlines())) < 120
    nothing = index.search(id="item3", modality="image", among="image", where={"colour": "pink"})
    assert describe(nothing) == "No item matches." and nothing._repr_html_()
    with pytest.raises(UserError, match="COLUMN=VALUE"):
        parse_where(["colour"])


@pytest.mark.parametrize(("method", "padding"), [("csan", 2), ("cmsal", 0), ("smdcr", 0), ("dcmh", 0)])
def test_a_cosine_store_ranks_the_export_as_the_index_does(models, items, tmp_path, method, padding):
    index = built(models(method), items, tmp_path)
    index.add({"id": "no image", "text": items.text[0] + 1, "image_vector": "mine"})
    export = export_index(index, Location.of(tmp_path / "out.parquet"))
    table = pq.read_table(export.path).to_pandas().set_index("id")
    assert (export.query_padding, table.year[:300].tolist()) == (padding, items.year.tolist())
    assert table.loc["no image", ["image_vector", "user_image_vector"]].tolist() == [None, "mine"]

    from_model = index.model.embed(items.text[3], "text")
    from_file = table["text_query" if "text_query" in table else "text_vector"]["item3"]
    gallery = np.stack(table.image_vector[:300])
    ours = index.search(id="item3", modality="text", k=300).to_frame().set_index("id").score[table.index[:300]]
    for query in (from_file, np.pad(from_model, (0, export.query_padding))):
        cosines = gallery @ query / np.linalg.norm(gallery, axis=1) / np.linalg.norm(query)
        assert np.corrcoef(cosines, ours)[0, 1] == pytest.approx(1, abs=1e-7)
    np.testing.assert_allclose(cosines * export.scales["image"] * np.linalg.norm(from_model), ours, atol=1e-4)
    with pytest.raises(UserError, match="already exists"):
        export_index(index, Location.of(export.path))
