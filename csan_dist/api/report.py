"""The report of a run, a campaign, a comparison or a clustering."""

import os
from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.run_kinds import of_its_kind
from csan_dist.clustering.records import ClusteringFolder, ClusteringOutcome, ClusteringSpec
from csan_dist.evaluation.scores import Scores
from csan_dist.models.saved import RetrievalModel
from csan_dist.reports import plots, tables
from csan_dist.reports.clusters import clustering_sections
from csan_dist.reports.page import Section, render
from csan_dist.runtime.placement import require_persistent
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import hold
from csan_dist.tracking.mirror import mirroring
from csan_dist.tracking.store import Store, storage_at
from csan_dist.training.records import RunOutcome, RunSpec, TrainingFolder
from csan_dist.tuning.campaign import Dimension
from csan_dist.tuning.records import ComparisonFolder, ComparisonSpec
from csan_dist.tuning.results import summarise
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset

_EMBEDDED_PAIRS = 600


class Report(BaseModel, frozen=True):
    report: str


@checked
def report(run: Address, *, out: Address | None = None, storage: Address | None = None) -> Report:
    """Write `report.html` in the run's folder, log it to MLflow, and copy it to `out`. `run` is a name or a folder."""
    by_name, by_path = RunFolder(storage_at(storage) / str(run)), RunFolder(Location.of(run))
    folder = by_name if by_name.exists() else by_path
    if not folder.exists():
        raise UserError(f"There is no run at {by_path.location}, and none of that name in {storage_at(storage)}.")
    folder = of_its_kind(folder)
    copy = require_persistent(out) if out else None
    if copy:
        copy.refuse_unless_new_file()
    spec, outcome = folder.spec(), folder.outcome()
    if outcome is None or outcome.status != "FINISHED":
        raise UserError(f"{folder.location} has not finished. Start it again by its name first.")
    if isinstance(folder, ClusteringFolder):
        assert isinstance(outcome, ClusteringOutcome) and outcome.clustering
        sections = clustering_sections(folder, folder.spec(), outcome.clustering, _dataset_of(folder.spec()))
    elif isinstance(folder, ComparisonFolder):
        sections = _comparison(folder, folder.spec())
    else:
        assert isinstance(folder, TrainingFolder) and isinstance(outcome, RunOutcome)
        sections = _run(folder, folder.spec(), outcome)
    page = render(f"{spec.kind.capitalize()} {folder.location.name}", list(sections))
    if copy:
        copy.write(page)
        if folder.location.is_local and not os.access(folder.location.path, os.W_OK):
            return Report(report=str(copy))  # Someone else's run.
    with hold(folder.location), mirroring(folder, Store.of(folder.storage), first_after=3600):
        folder.report.write(page)
        folder.mirror_again()
    return Report(report=str(copy or folder.report))


def _dataset_of(spec: RunSpec | ClusteringSpec) -> Dataset | None:
    """Unless it has since been moved or changed."""
    try:
        dataset = Dataset.open(spec.dataset)
    except (UserError, OSError):
        return None
    return dataset if dataset.manifest.fingerprint == spec.fingerprint else None


def _run(folder: TrainingFolder, spec: RunSpec, outcome: RunOutcome) -> Iterator[Section]:
    assert outcome.val
    splits = {"val": outcome.val} | ({"test": outcome.test} if outcome.test else {})
    split, scores = list(splits.items())[-1]
    trained = folder.child(outcome.winner) if outcome.winner else folder
    header = ["Split", "Pairs", "Chance", "MAP", "I2T", "T2I", "I2T@50", "T2I@50", "Pair R@1", "Pair R@10"]
    about = f"{spec.method} on {spec.dataset} (data {spec.fingerprint}), seed {spec.seed}."
    yield Section("Scores", about, table=[header, *(_score_row(*item) for item in splits.items())])
    if outcome.winner:
        yield from _campaign(folder, spec, outcome.winner)
    note = f"The dotted line marks epoch {outcome.best_epoch}, which validation chose."
    yield Section("Training", note, plots.training_curves(trained.journal(), outcome.best_epoch))
    curves = {label: getattr(scores, key).curve for key, label in plots.DIRECTIONS.items()}
    yield Section(f"Precision on {split}", picture=plots.precision_curves(curves))
    by_class = [
        [name, f"{value:.3f}", f"{scores.t2i.map_per_class[name]:.3f}"]
        for name, value in scores.i2t.map_per_class.items()
    ]
    yield Section(
        f"MAP per class on {split}", picture=plots.per_class(scores), table=[["Class", "I2T", "T2I"], *by_class]
    )
    yield _common_space(folder, spec, split)
    yield Section("Settings", table=[["Setting", "Value"], *trained.spec().settings.items()])


def _score_row(split: str, scores: Scores) -> list[object]:
    recalls = [(scores.i2t.pair_recall_at[k] + scores.t2i.pair_recall_at[k]) / 2 for k in (1, 10)]
    figures = [scores.chance, scores.map, scores.map_i2t, scores.map_t2i, scores.map50_i2t, scores.map50_t2i, *recalls]
    return [split, f"{scores.gallery_size:,}", *(f"{figure:.3f}" for figure in figures)]


def _common_space(folder: TrainingFolder, spec: RunSpec, split: str) -> Section:
    title = "The common space"
    if (dataset := _dataset_of(spec)) is None:
        return Section(title, f"Left out, as {spec.dataset} cannot be read or now holds other data.")
    labels, model = dataset.labels(split), RetrievalModel.load(folder.model)
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(labels.labelled))[:_EMBEDDED_PAIRS])
    parts = list(dataset.features(split, rows))
    images, texts = (np.concatenate([model.embed(part[m], m, "gallery") for part in parts]) for m in MODALITIES)
    picture = plots.common_space(images, texts, [names[0] for names in labels[rows].names()])
    return Section(title, f"t-SNE of the ranked vectors of {len(rows)} {split} pairs, coloured by class.", picture)


def _campaign(folder: TrainingFolder, spec: RunSpec, winner: str) -> Iterator[Section]:
    search = {key: Dimension.model_validate(value) for key, value in spec.campaign["search"].items()}
    table, points, maps, finished = [], [], [], []
    for trial in folder.children():
        settings, outcome, history = trial.spec().settings, trial.outcome(), trial.journal()
        best = max((epoch.val_score for epoch in history), default=0.0)
        status = "stopped early" if outcome and outcome.pruned else outcome.status.lower() if outcome else "running"
        shown = [f"{settings[key]:.3g}" if isinstance(settings[key], float) else settings[key] for key in search]
        table.append([trial.location.name, status, len(history), f"{best:.4f}", *shown])
        if status != "failed":
            points.append(settings)
            maps.append(best)
            finished.append(status == "finished")
    note = "Each trial's best validation MAP. A trial that was stopped early had fewer epochs to reach it."
    yield Section("Each setting's effect", note, plots.setting_effects(search, points, maps, finished))
    header = ["Trial", "Status", "Epochs", "Validation MAP", *search]
    yield Section("Trials", f"The rest of this page is about the winner, {winner}.", table=[header, *table])


def _comparison(folder: ComparisonFolder, spec: ComparisonSpec) -> Iterator[Section]:
    note = f"Test MAP: mean and deviation over {spec.seeds} seeds and each dataset's folds."
    yield Section("Results", note, table=tables.cells(summarise(folder)))
    for dataset in spec.datasets:
        outcomes = {variant: folder.run(spec, dataset, variant, 0, 0).outcome() for variant in spec.variants}
        for key, direction in plots.DIRECTIONS.items():
            curves = {variant: getattr(o.test, key).curve for variant, o in outcomes.items() if o and o.test}
            if curves:
                yield Section(
                    f"{dataset}: {direction}", "On test, first fold and seed.", plots.precision_curves(curves)
                )
