"""What the report of each kind of run shows, for each shape of data. The runs are real, without Ray or MLflow."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from csan_dist.models.saved import RetrievalModel
from csan_dist.reports.campaigns import campaign_sections
from csan_dist.reports.comparisons import comparison_sections
from csan_dist.reports.page import render
from csan_dist.reports.runs import run_sections
from csan_dist.training.finishing import finish
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import fit, load_data
from csan_dist.training.records import TrainingFolder
from csan_dist.training.request import make_spec
from csan_dist.tuning.records import ComparisonFolder, ComparisonSpec
from data_loaders.common.storage import Location
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from tests.support import SMALL, make_captioned, make_dataset

CPU = torch.device("cpu")
ROWS = (120, 30, 24)
MARKUP = "<script>$\\frac{$"
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


def finished(location, dataset, *, is_trial=False, method="csan", goal=None, **settings):
    folder = TrainingFolder(Location.of(location))
    spec = make_spec(dataset, method=method, goal=goal, settings=(SMALL if method == "csan" else {}) | settings)
    folder.adopt(spec)
    fit(spec, folder, lambda: load_data(spec, dataset, WorkerGroup(CPU)))
    finish(folder, dataset, CPU, is_trial=is_trial)
    return folder


def by_title(sections):
    return {section.title: section for section in sections}


def with_captions(items, **extras):
    counts = items.vector_counts("text")
    captions = ["\n".join(f"{MARKUP} {row} {n}" for n in range(count)) for row, count in enumerate(counts)]
    return dataclasses.replace(items, extras={"caption": captions, **extras})


def test_a_run_leads_with_its_gain_and_shows_the_searches_that_each_model_gives(tmp_path):
    Image.new("RGB", (30, 20), "red").save(tmp_path / "even.png")
    paths = [str(tmp_path / ("missing.png" if row % 2 else "even.png")) for row in range(sum(ROWS))]
    items = with_captions(make_captioned(ROWS), path=paths)
    folder = finished(tmp_path / "run", make_dataset(tmp_path / "data", pairs=items))
    test, sections = folder.outcome().test, by_title(run_sections(folder))

    assert list(sections)[:3] == ["Trained against untrained", "Most improved searches", "Most harmed searches"]
    lead = sections["Trained against untrained"]
    assert f"MAP rose from {test.untrained.map:.3f} to {test.map:.3f}" in lead.verdict
    assert f"{test.gain['map'].low:+.3f} to" in lead.table[1][-1]
    figures = [
        getattr(scores, key).map_per_class["class 2"] for key in ("i2t", "t2i") for scores in (test, test.untrained)
    ]
    shown = [f"{figure:.3f}" for figure in figures]
    assert sections["MAP per class on test"].table[3] == ["class 2", "6", *shown[:2], "6", *shown[2:]]

    model, first = RetrievalModel.load(folder.model), sum(ROWS[:2])
    images, classes = items.image[first:], items.labels.codes[:, 0]
    searches = [search for section in sections.values() for search in section.searches]
    by_item = ["own image" in search.note for search in searches]
    assert by_item[:4] == [False, False, True, True]
    # How many searches training harms depends on the processor's rounding.
    assert by_item[4:] and by_item[4:] == sorted(by_item[4:])
    for search in searches:
        row, number = map(int, search.query.strip("“”").split()[1:])
        text = items.text[items.counts["text"][:row].sum() + number]
        trained = model.embed(images, "image", "gallery") @ model.embed(text, "text")
        for ranking, scores in zip(
            search.rankings, (trained, images @ text / np.linalg.norm(images, axis=1)), strict=True
        ):
            top = first + np.argsort(-scores)[:5]
            is_right = top == row if "own image" in search.note else classes[top] == classes[row]
            assert [card.is_right for card in ranking.cards] == is_right.tolist()
            assert [card.picture is None for card in ranking.cards] == (top % 2 == 1).tolist()
            assert [card.text for card in ranking.cards] == [f"id{n}" + f"\n{MARKUP} {n} 0" * (n % 2) for n in top]

    page = render("", list(sections.values())).decode()
    assert "&lt;script&gt;" in page and "<script" not in page
    assert page.count("✓") == sum(card.is_right for one in searches for side in one.rankings for card in side.cards)


def test_without_labels_or_a_shared_space_it_shows_the_best_and_worst_until_the_data_is_gone(tmp_path):
    dataset = make_dataset(tmp_path / "data", pairs=make_captioned(ROWS, (24, 20), shared=False, labelled=False))
    folder = finished(tmp_path / "run", dataset, method="cca")
    sections = by_title(run_sections(folder))
    assert list(sections) == ["Result", "Best searches", "Worst searches", "Scores on val", "Training", "Settings"]
    assert "do not share a space" in sections["Result"].note
    best, worst = (sections[title].searches[0] for title in ("Best searches", "Worst searches"))
    assert [ranking.heading for ranking in best.rankings] == ["The model: found at rank 1"]
    assert not any(card.is_right for card in worst.rankings[0].cards)

    shutil.rmtree(tmp_path / "data")
    assert "cannot be read" in by_title(run_sections(folder))["Example searches"].note


def test_where_the_untrained_model_won_it_says_so_and_compares_it_with_nothing(tmp_path):
    items = make_captioned(ROWS, labelled=False)
    perfect = dataclasses.replace(items, text=items.image.repeat(items.counts["text"], axis=0))
    folder = finished(tmp_path / "run", make_dataset(tmp_path / "data", pairs=perfect), epochs=1)
    lead, best, worst, *_ = run_sections(folder)
    assert lead.verdict == "Training did not help, so the model is the untrained one, with mean recall 1.000 on test."
    assert lead.warnings == folder.notes() != []
    assert {len(search.rankings) for search in best.searches} == {1}
    assert (worst.searches, worst.note) == ([], "All the others were perfect.")


def test_lone_and_unlabelled_items_search_a_database(tmp_path):
    items, first = make_captioned((*ROWS, 40)), sum(ROWS[:2])
    names = [[] if row % 7 == 0 else [*own, MARKUP][: 1 + row % 2] for row, own in enumerate(items.labels.names())]
    # The test items of class 0 have no text, and some others have no image.
    has_text = ~np.isin(np.arange(len(names)), first + np.arange(6))
    has_image = ~np.isin(np.arange(len(names)), first + np.array([8, 15, 30]))
    lone = dataclasses.replace(
        items,
        image=items.image[has_image],
        text=items.text[has_text.repeat(items.counts["text"])],
        counts={"image": has_image.astype(int), "text": items.counts["text"] * has_text},
        labels=Labels.from_names(names),
    )
    folder = finished(tmp_path / "run", make_dataset(tmp_path / "data", pairs=lone), goal="class", epochs=2)
    sections = by_title(run_sections(folder))
    row = next(row for row in sections["MAP per class on test"].table if row[0] == "class 0")
    assert (row[1], row[4:]) == ("5", ["-", "-", "-"])
    cards = [card for one in sections.values() for search in one.searches for card in search.rankings[0].cards]
    assert min(int(card.text.removeprefix("id")) for card in cards) >= sum(ROWS)
    assert sections["The common space"].picture


def test_a_run_with_only_training_rows_says_what_its_figures_rest_on(tmp_path):
    dataset = make_dataset(tmp_path / "data", pairs=make_captioned((150,), labelled=False))
    lead, *others = run_sections(finished(tmp_path / "run", dataset, method="cca"))
    assert "on held-out training rows" in lead.verdict
    assert "no test figures" in lead.warnings[-1]
    assert [section.title for section in others] == ["Training", "Settings"]


def test_a_run_of_format_1_has_no_counts_and_no_baseline(tmp_path):
    shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    shutil.copytree(FORMAT_1 / "models" / "csan", tmp_path / "run" / "model")
    spec = json.loads((tmp_path / "run" / "run.json").read_text()) | {"dataset": str(FORMAT_1 / "dataset")}
    (tmp_path / "run" / "run.json").write_text(json.dumps(spec))
    folder = TrainingFolder(Location.of(tmp_path / "run"))
    finish(folder, Dataset.open(spec["dataset"]), CPU)
    outcome = json.loads((tmp_path / "run" / "outcome.json").read_text())
    for scores in (outcome["val"], outcome["test"]):
        for added in ("map_by_caption", "chance_recall", "untrained", "gain", "mean_recall"):
            del scores[added]
        del scores["i2t"]["queries_per_class"], scores["t2i"]["queries_per_class"]
    (tmp_path / "run" / "outcome.json").write_text(json.dumps(outcome))

    sections = by_title(run_sections(folder))
    assert "recorded no untrained figures" in sections["Result"].note
    assert sections["MAP per class on test"].table[0] == ["Class", "MAP, image to text", "MAP, text to image"]
    assert sections["Best searches"].searches


def test_a_campaign_without_labels_compares_trials_by_recall(tmp_path):
    dataset = make_dataset(tmp_path / "data", pairs=make_captioned(ROWS, labelled=False))
    folder = TrainingFolder(Location.of(tmp_path / "campaign"))
    search = {"search": {"lr": {"kind": "grid", "values": [0.001, 0.02]}}}
    folder.adopt(make_spec(dataset).model_copy(update={"kind": "campaign", "campaign": search}))
    trials = [finished(folder.child_runs / str(lr), dataset, is_trial=True, lr=lr, epochs=2) for lr in (0.001, 0.02)]
    shutil.move(trials[1].model.path, folder.model.path)
    finish(folder, dataset, CPU, winner="0.02")

    sections = by_title(campaign_sections(folder))
    assert next(iter(sections)) == "Trained against untrained"
    recalls = [f"{trial.outcome().val.mean_recall:.4f}" for trial in trials]
    assert [row[3] for row in sections["Trials"].table] == ["Validation mean recall", *recalls]
    assert ("lr", 0.02) in sections["Settings"].table
    assert [section.title for section in run_sections(trials[1])] == ["Result", "Training", "Settings"]


def test_a_comparison_has_the_untrained_row_and_curves_only_with_labels(tmp_path):
    datasets = {
        title: make_dataset(tmp_path / title, pairs=make_captioned(ROWS, labelled=title == "labelled"))
        for title in ("labelled", "bare")
    }
    fingerprints = {title: [dataset.manifest.fingerprint] for title, dataset in datasets.items()}
    spec = ComparisonSpec(experiment="e", datasets=fingerprints, variants={"cca": {}}, seeds=1)
    folder = ComparisonFolder(Location.of(tmp_path / "comparison"))
    folder.adopt(spec)
    for title, dataset in datasets.items():
        finished(folder.run(spec, title, "cca", 0, 0).location, dataset, method="cca")

    results, *curves = comparison_sections(folder)
    assert [row[1] for row in results.table[1:]] == ["cca", "untrained"] * 2
    assert "MAP on labelled; mean recall on bare" in results.note
    assert [section.title for section in curves] == ["labelled: image to text", "labelled: text to image"]
