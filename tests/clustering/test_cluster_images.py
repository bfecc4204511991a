import csv
import itertools
import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

import csan_dist
from csan_dist import UserError
from csan_dist.clustering import summary
from csan_dist.clustering.tags import read_tags
from csan_dist.runtime.session import ray_session
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location
from data_loaders.datasets.labels import Labels
from tests.support import csan, make_dataset, make_items

PAIRS = make_items()
CLASSES = PAIRS.labels.codes[:, 0]
SYNONYMS = [["car", "automobile"], ["sofa", "couch"], ["airplane", "aeroplane"], ["bicycle", "velocipede"]]
TAGS = [SYNONYMS[code][row % 2] for row, code in enumerate(CLASSES)]


def tag_table(path, tags=TAGS):
    path.write_text("id,tags\n" + "".join(f"{id},{text}\n" for id, text in zip(PAIRS.ids, tags, strict=True)))
    return path


@pytest.fixture
def cluster(dataset, storage, tmp_path):
    numbers = itertools.count()

    def run(of=dataset, k=4, **options):
        options = {"out": tmp_path / f"{next(numbers)}.csv", "restarts": 2, "storage": storage} | options
        return csan_dist.cluster_images(of.location.path, k, **options)

    return run


def clusters_of(result):
    with open(result.out) as file:  # noqa: PTH123
        return {row["id"]: int(row["cluster"]) for row in csv.DictReader(file)}


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_acc_and_nmi_match_their_definitions(rows):
    clusters, classes = np.array([(0, 0), (1, 1), *rows]).T
    table = summary.contingency(clusters, Labels(("a", "b", "c"), classes[:, None]))
    matched = max((np.array(names)[clusters] == classes).mean() for names in itertools.permutations(range(4)))
    assert summary.accuracy(table) == pytest.approx(matched)
    expected = normalized_mutual_info_score(classes, clusters, average_method="geometric")
    assert summary.normalised_information(table) == pytest.approx(expected, abs=1e-9)


def test_the_command_writes_the_table_and_records_and_reports_the_run(dataset, storage, tmp_path):
    tags = tag_table(tmp_path / "tags.csv", [f"{tag} <b>xqzt</b>" if tag == "sofa" else tag for tag in TAGS])
    arguments = [dataset.location, "-k", 4, "--tags", tags, "--out", tmp_path / "out.parquet", "--storage", storage]
    result = json.loads(csan("cluster-images", *arguments, "--name", "run", "--json", check=True).stdout)
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert table["id"] == PAIRS.ids
    assert result["nmi"] == pytest.approx(
        normalized_mutual_info_score(CLASSES, table["cluster"], average_method="geometric")
    )
    assert result["acc"] > 0.95 and result["objective"] == max(result["objectives"])
    for found in result["clusters"]:
        assert set(found["tags"]) >= set(SYNONYMS[int(found["main_class"][-1])])
        assert found["size"] == table["cluster"].count(found["cluster"])
    assert "WordNet lacks" in " ".join(result["notes"])

    page = Location.of(csan_dist.report("run", storage=storage).report).read().decode()
    assert "velocipede" in page and "&lt;b&gt;xqzt" in page and "<b>" not in page
    client = Store.of(Location.of(storage)).client()
    run = client.get_run(result["run_id"])
    assert (run.info.status, run.data.metrics["acc"], run.data.params["k"]) == ("FINISHED", result["acc"], "4")
    names = {file.path for file in client.list_artifacts(result["run_id"])}
    assert names == {"clusters.json", "clusters.parquet", "report.html"}


def test_wordnet_joins_synonyms_that_never_share_an_image(cluster, tmp_path):
    options = {"tags": tag_table(tmp_path / "tags.csv"), "modality": "text"}
    assert cluster(**options).acc == 1
    assert cluster(**options, expansion="images").acc == 1
    assert cluster(**options, expansion="none").acc < 1


def test_the_seed_decides_and_neither_the_labels_nor_ray_do(cluster, tmp_path):
    first = cluster(k=9)
    shuffled = PAIRS.labels[np.random.default_rng(0).permutation(len(CLASSES))]
    mislabelled = cluster(make_dataset(tmp_path / "shuffled", pairs=replace(PAIRS, labels=shuffled)), k=9)
    assert clusters_of(first) == clusters_of(mislabelled)
    with ray_session():  # Ending the workers of one call must harm neither the driver nor the next call.
        for _ in range(2):
            on_ray = cluster(k=9, workers=2)
            assert (clusters_of(on_ray), on_ray.objectives) == (clusters_of(first), first.objectives)
    assert mislabelled.nmi < first.nmi / 2
    assert clusters_of(first) != clusters_of(cluster(k=9, seed=1))
    assert "negative values" in " ".join(first.notes) and "no tag words" in " ".join(first.notes)


def test_images_without_tags_or_labels_are_placed_by_their_features(cluster, tmp_path):
    captions = [tag if row % 3 else "" for row, tag in enumerate(TAGS)]
    labels, ids = Labels.from_names([[]] * len(TAGS)), [f"={id}" for id in PAIRS.ids]
    pairs = replace(PAIRS, labels=labels, ids=ids, extras={"caption": captions})
    result = cluster(make_dataset(tmp_path / "captioned", pairs=pairs))
    assert (result.acc, result.nmi) == (None, None)
    assert "77 images have no tags." in result.notes
    found = clusters_of(result)
    assert list(found) == [f"'{id}" for id in ids]  # A spreadsheet would run them otherwise.
    untagged = np.array(list(found.values()))[::3]
    assert summary.accuracy(summary.contingency(untagged, PAIRS.labels[::3])) > 0.8


def test_a_finished_name_gives_its_table_again(cluster, tmp_path):
    first = cluster(name="run", out=tmp_path / "out.csv")
    assert cluster(name="run", out=tmp_path / "out.csv") == first
    assert clusters_of(cluster(name="run")) == clusters_of(first)
    with pytest.raises(UserError, match="k was 4, now 5"):
        cluster(name="run", k=5)
    with pytest.raises(UserError, match="already exists"):
        cluster(out=tmp_path / "out.csv")


@pytest.mark.parametrize(
    "text",
    [
        'id,tags\nid0,"sky, Sea"\nid2,sea\n',
        "\ufeffMy tags\r\n\r\nID;Keywords\r\nid0;SKY|sea\r\n;\r\nid2;the sea\r\n",
        "id,text\nid0,\u201cSky\u201d and sea's\nid2,the sea\u2019s\n",
        "id\ttag\nid2\tsea\0\nid0\tsky\nid0\tsea\nstranger\tsun\n",
        "filename,caption\nphotos/id0.jpg,The sky and the sea.\nphotos\\id2.png,Sea!\n",
    ],
)
def test_tag_tables_as_people_save_them(dataset, tmp_path, text):
    (tmp_path / "tags.csv").write_bytes(text.encode())
    tags = read_tags(dataset, ["id0", "id1", "id2"], tmp_path / "tags.csv")
    assert (tags.words, tags.counts.toarray().tolist()) == (["sea", "sky"], [[1, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize(
    ("options", "table", "cause"),
    [
        ({"device": "gpu"}, None, "only on CPUs"),
        ({"k": 1}, None, "from 2 to 231"),
        ({"k": 232}, None, "from 2 to 231"),
        ({"restarts": 10**9}, None, "restarts"),
        ({"expansion": "word"}, None, "expansion='word'.*'words'"),
        ({"out": "table.xlsx"}, None, "must end in"),
        ({}, "id,tags\nother,sky\n", "No id in"),
        ({}, "id,tags\nid0,the\n", "no tag word"),
        ({}, "id,colour\nid0,red\n", "tags"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(cluster, storage, tmp_path, options, table, cause):
    if table:
        (tmp_path / "tags.txt").write_text(table)
    with pytest.raises(UserError, match=cause):
        cluster(**options, tags=tmp_path / "tags.txt" if table else None)
    assert [file.name for file in storage.iterdir()] == ["mlflow.db"]
