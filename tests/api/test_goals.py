"""Goals, the untrained baseline, and the guards against a model that only seems good."""

import dataclasses

import numpy as np
import pytest

import csan_dist
from csan_dist import UserError
from csan_dist.evaluation.shared_space import shares_space
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import score_model
from csan_dist.tracking.store import Store
from csan_dist.training.request import make_spec
from data_loaders.common.storage import Location
from data_loaders.datasets.labels import Labels
from tests.support import SMALL, make_captioned, make_dataset, make_items, trained

QUICK = {"epochs": 6, "lr": 0.01, "batch_size": 64}


def dataset_of(folder, items):
    return make_dataset(folder, 1 << 20, items)


def train(dataset, storage, **options):
    return csan_dist.train(dataset.location.path, storage=storage, **{"settings": QUICK} | options)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("goals") / "shared", make_captioned())


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    items = make_captioned(dims=(24, 30), shared=False, labelled=False)
    return dataset_of(tmp_path_factory.mktemp("goals") / "unlabelled", items)


def test_the_goal_follows_the_data(shared, unlabelled, dataset, tmp_path):
    same_width = dataset_of(tmp_path / "same-width", make_captioned(shared=False))
    assert [shares_space(one) for one in (shared, same_width, dataset)] == [True, False, False]
    assert [make_spec(one).goal for one in (shared, same_width, dataset, unlabelled)] == [
        "both",
        "class",
        "class",
        "pair",
    ]
    # These models learn classes alone, as their papers do.
    assert make_spec(shared, recipe="paper").goal == make_spec(shared, method="dscmr").goal == "class"


@pytest.mark.parametrize(
    "options",
    [
        {"goal": "class"},
        {"goal": "both"},
        {"method": "smdcr"},
        {"recipe": "paper"},
        {"settings": {"head": "posterior"}},
    ],
)
def test_what_needs_labels_is_refused_without_them(unlabelled, options):
    with pytest.raises(UserError, match=r"needs labelled rows.*\n.*csan, cca"):
        make_spec(unlabelled, **options)


@pytest.mark.parametrize("method", ["csan", "cca"])
def test_pairs_without_labels_train_promote_and_search(unlabelled, storage, tmp_path, method):
    result = train(unlabelled, storage, method=method, settings={"epochs": 3})
    assert (result.goal, result.test.map, result.test.untrained, result.notes) == ("pair", None, None, [])
    assert result.test.mean_recall > 4 * result.test.chance_recall
    assert result.val.mean_recall == pytest.approx(result.history[result.best_epoch - 1].val_score)
    assert csan_dist.promote(result.model).val_score == result.val.mean_recall
    csan_dist.build_index(result.model, unlabelled.location.path, tmp_path / "index")
    hits = csan_dist.search(tmp_path / "index", id=[f"id{row}" for row in range(50)], modality="text").results
    assert sum(hit.id == f"id{hit.query}" for hit in hits) > 25


def test_training_beats_the_plain_features_and_says_by_how_much(shared, storage):
    result = train(shared, storage)
    plain = score_model(RetrievalModel.untrained(shared.dims, {}), shared, "test")
    assert (result.test.untrained.map, result.test.untrained.mean_recall) == (plain.map, plain.mean_recall)
    for measure, gain in result.test.gain.items():
        assert 0 < gain.low < gain.mean == pytest.approx(getattr(result.test, measure) - getattr(plain, measure))
    logged = Store.of(Location.of(storage)).client().get_run(result.run_id).data.metrics
    assert logged["test_untrained_mean_recall"] == plain.mean_recall
    assert result.test.to_frame().loc["map"].to_dict() == {"model": result.test.map, "untrained": plain.map}
    assert result.to_frame().loc[2, "losses_semantic"] == result.history[1].losses["semantic"]
    assert logged["test_gain_map_low"] == result.test.gain["map"].low
    assert csan_dist.evaluate(result.model, shared.location.path).model_dump() == result.test.model_dump()


def test_classes_that_were_not_in_training_are_not_forgotten(tmp_path):
    items = make_captioned(rows=(400, 80, 160), classes=8)
    is_kept = (items.splits == "test") | (items.labels.codes[:, 0] < 6)
    counts = items.counts["text"]
    dataset = dataset_of(
        tmp_path / "data",
        dataclasses.replace(
            items,
            image=items.image[is_kept],
            text=items.text[is_kept.repeat(counts)],
            labels=items.labels[is_kept],
            ids=np.array(items.ids)[is_kept].tolist(),
            splits=items.splits[is_kept],
            counts={"text": counts[is_kept]},
        ),
    )

    def unseen(scores):
        return np.mean([scores.t2i.map_per_class[f"class {code}"] for code in (6, 7)])

    default, by_class = (
        score_model(trained(dataset, "csan", goal=goal)[1], dataset, "test") for goal in (None, "class")
    )
    assert default.map > default.untrained.map
    assert unseen(by_class) < unseen(default.untrained) - 0.05 and unseen(default) > unseen(default.untrained) - 0.01


def test_the_untrained_model_wins_where_training_harms(shared, storage):
    harmful = {"lr": 30, "epochs": 2}
    kept = train(shared, storage, settings=harmful)
    assert kept.best_epoch == 0 and "untrained" in kept.notes[0]
    assert kept.test.mean_recall == kept.test.untrained.mean_recall
    assert csan_dist.promote(kept.model).version == 1

    harmed = train(shared, storage, settings={"epochs": 1, "lr": 1e-4}, goal="both", method="sm")
    with pytest.raises(UserError, match="loses to the plain features"):
        csan_dist.promote(harmed.model)


@pytest.mark.parametrize("spoilt", ["image", "labels"])
def test_a_run_near_chance_says_so_and_is_not_promoted(storage, tmp_path, spoilt):
    items = make_items(rows=(300, 100, 40))
    order = np.random.default_rng(0).permutation(len(items.ids))
    result = train(
        dataset_of(tmp_path / "data", dataclasses.replace(items, **{spoilt: getattr(items, spoilt)[order]})), storage
    )
    assert "not in the same order" in result.notes[0]
    with pytest.raises(UserError, match="hardly better than a random ranking"):
        csan_dist.promote(result.model)
    assert csan_dist.promote(result.model, force=True).version == 1


@pytest.mark.parametrize("kind", ["one class", "nearly one class", "three rows"])
def test_a_val_split_that_cannot_choose_has_no_say(storage, tmp_path, kind):
    items = make_items(rows=(400, 160, 200))
    val = np.flatnonzero(items.splits == "val")
    kept = {"one class": val[:40], "nearly one class": val[:42], "three rows": val[::60]}[kind]
    splits = np.where(np.isin(np.arange(len(items.ids)), np.setdiff1d(val, kept)), "test", items.splits)
    noise = np.where((splits == "val")[:, None], np.random.default_rng(0).normal(size=items.image.shape), items.image)
    first, second = (
        train(
            dataset_of(tmp_path / name, dataclasses.replace(items, splits=splits, image=image)), storage, settings=SMALL
        )
        for name, image in {"as-it-is": items.image, "val-is-noise": noise}.items()
    )
    assert "a tenth of train was held out" in first.notes[0]
    assert first.test.map == second.test.map > first.test.chance + 0.3


def test_with_too_few_rows_to_choose_the_last_epoch_is_kept_and_tuning_is_refused(storage, tmp_path):
    tiny = dataset_of(tmp_path / "tiny", make_items(rows=(40, 3, 40)))
    result = train(tiny, storage, settings=SMALL)
    assert result.best_epoch == SMALL["epochs"] and "last one was kept" in result.notes[0]
    with pytest.raises(UserError, match="too few rows"):
        csan_dist.tune(tiny.location.path, storage=storage)


def test_rows_that_the_model_trained_on_are_never_scored(dataset, tmp_path):
    model, items = trained(dataset, "csan", **SMALL)[1], make_items()
    csan_dist.import_dataset(dataset.location, tmp_path / "anew", seed=5)
    with pytest.raises(UserError, match=r"trained on \d+ of the 23 rows"):
        csan_dist.evaluate(model, tmp_path / "anew")

    # Under other ids, two training rows among the test rows are left out, which gives the figure without them.
    splits = items.splits.copy()
    splits[[3, 99]] = "test"
    leaky = dataset_of(tmp_path / "leaky", dataclasses.replace(items, splits=splits, ids=[f"x{i}" for i in items.ids]))
    scores = csan_dist.evaluate(model, leaky.location.path)
    assert (scores.trained_on, scores.map) == (2, pytest.approx(csan_dist.evaluate(model, dataset.location.path).map))


def test_test_rows_query_the_database_and_lone_items_are_scored(storage, tmp_path):
    items = make_captioned(rows=(200, 40, 30, 90), shared=False)
    has_image = np.arange(len(items.ids)) % 7 > 0
    counts = {**items.counts, "image": has_image.astype(int)}
    dataset = dataset_of(tmp_path / "data", dataclasses.replace(items, image=items.image[has_image], counts=counts))
    scores = train(dataset, storage, settings=SMALL).test
    assert scores.gallery_size == 90
    assert sum(scores.t2i.queries_per_class.values()) == 30 > sum(scores.i2t.queries_per_class.values())


def test_a_file_for_another_method_or_goal_is_refused(dataset, tmp_path):
    (tmp_path / "best.yaml").write_text("method: dscmr\ngoal: class\nalpha: 1\n")
    (tmp_path / "campaign.yaml").write_text("method: dscmr\nsearch: {alpha: {grid: [1]}}\n")
    for call in (
        lambda: csan_dist.train(dataset.location.path, method="csan", config=tmp_path / "best.yaml"),
        lambda: csan_dist.tune(dataset.location.path, method="csan", campaign=tmp_path / "campaign.yaml"),
    ):
        with pytest.raises(UserError, match="for the method dscmr, but --method is csan"):
            call()
    with pytest.raises(UserError, match="for the goal class"):
        make_spec(dataset, goal="pair", config=tmp_path / "best.yaml")
    assert make_spec(dataset, method="DSCMR", config=tmp_path / "best.yaml").method == "dscmr"


def test_a_name_outlasts_a_changed_default_but_not_a_changed_command(shared, storage, monkeypatch):
    first = train(shared, storage, name="run", goal="pair", settings={"epochs": 2})
    monkeypatch.setattr("csan_dist.methods.csan_pairs._RATE", 1e-2)
    assert train(shared, storage, name="run", goal="pair", settings={"epochs": 2}) == first
    for changed, cause in (
        ({"goal": "pair", "settings": {}}, "epochs was 2"),
        ({"settings": {"epochs": 2}}, "goal was pair"),
    ):
        with pytest.raises(UserError, match=cause):
            train(shared, storage, name="run", **changed)


def test_unlabelled_rows_count_as_pairs(tmp_path):
    items = make_captioned()
    codes = np.where(
        (np.arange(len(items.ids))[:, None] % 3 > 0) & (items.splits[:, None] == "train"), -1, items.labels.codes
    )
    dataset = dataset_of(tmp_path / "data", dataclasses.replace(items, labels=Labels(items.labels.classes, codes)))
    assert len(trained(dataset, "csan", **QUICK)[1].training_keys) == 300
