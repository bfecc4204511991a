"""The report of a training run."""

from collections.abc import Iterator

import numpy as np

from csan_dist.evaluation.goals import TITLES
from csan_dist.evaluation.protocols import Rows
from csan_dist.evaluation.scores import Curve, Scores
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import vectors_of
from csan_dist.reports import plots
from csan_dist.reports.class_scores import class_section
from csan_dist.reports.example_searches import example_sections
from csan_dist.reports.page import Section
from csan_dist.reports.recorded_data import recorded_dataset
from csan_dist.reports.score_tables import context_of, score_rows
from csan_dist.reports.verdict import verdict
from csan_dist.training.choosing import fixed_sample
from csan_dist.training.records import RunOutcome, RunSpec, TrainingFolder
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset

_MAPPED_ITEMS = 600
"""t-SNE takes about two seconds for the images and texts of this many."""
_HELD_OUT = "held-out training rows"


def run_sections(folder: TrainingFolder, trained: TrainingFolder | None = None) -> Iterator[Section]:
    """Reports a finished run: first whether training helped, then examples, and then the details.

    Args:
        folder: The run, or a campaign.
        trained: The run whose epochs and settings led to the model, if that is another: a campaign's winner.

    Yields:
        The sections that the run's data allows.
    """
    spec, outcome, trained = folder.spec(), folder.outcome(), trained or folder
    assert outcome
    (where, scores), *others = _scores_by_rows(outcome).items()
    yield Section(
        "Trained against untrained" if scores.untrained else "Result",
        f"{_about(spec, scores)} On {where}: {context_of(scores)}.",
        table=score_rows(scores),
        verdict=verdict(scores, where, kept_untrained=outcome.best_epoch == 0),
        warnings=folder.notes() + ([] if outcome.test else ["There are no test figures, and these may be too high."]),
    )

    dataset = recorded_dataset(spec.dataset, spec.fingerprint)
    # A campaign deletes its trials' models. Searches of training rows would mislead.
    model = RetrievalModel.load(folder.model) if dataset and folder.has_model() and where != _HELD_OUT else None
    if dataset and model:
        yield from example_sections(model, dataset, where, spec.goal)
    elif not dataset:
        yield Section("Example searches", f"Left out, as {spec.dataset} cannot be read or now holds other data.")

    if scores.map is not None:
        yield class_section(scores, where)
        yield Section(
            f"Precision on {where}", picture=plots.precision_curves(_curves(scores), _curves(scores.untrained))
        )
        if dataset and model:
            yield _common_space(model, dataset, where)
    for other, its_scores in others:
        yield Section(f"Scores on {other}", f"On {other}: {context_of(its_scores)}.", table=score_rows(its_scores))
    yield _training(trained, outcome)
    yield Section("Settings", table=[["Setting", "Value"], *trained.spec().settings.items()])


def _scores_by_rows(outcome: RunOutcome) -> dict[str, Scores]:
    """The most telling first. Without a val split, a run records its held-out rows under `val` as well."""
    val = None if outcome.val == outcome.held_out else outcome.val
    scored = {"test": outcome.test, "val": val, _HELD_OUT: outcome.held_out}
    return {where: scores for where, scores in scored.items() if scores}


def _about(spec: RunSpec, scores: Scores) -> str:
    run = f"{spec.method} on {spec.dataset}, seed {spec.seed}, with the goal “{spec.goal}” ({TITLES[spec.goal]})."
    if scores.untrained:
        return f"{run} “Untrained” ranks by the cosine of the plain features."
    if spec.shares_space or spec.format == 1:  # Format 1 did not record whether they share one.
        return f"{run} This run recorded no untrained figures; “csan evaluate” gives them where there are any."
    return f"{run} Image and text features do not share a space, so there is no untrained search to compare with."


def _curves(scores: Scores | None) -> dict[str, Curve]:
    directions = plots.DIRECTION_NAMES.items()
    return {name: curve for key, name in directions if scores and (curve := scores.direction(key).curve)}


def _training(trained: TrainingFolder, outcome: RunOutcome) -> Section:
    if outcome.best_epoch:
        note = f"The dotted line marks epoch {outcome.best_epoch}, which was kept."
    else:
        note = "No epoch was kept, as none beat the untrained model."
    untrained = outcome.chosen_on.untrained if outcome.chosen_on else None
    if untrained:
        note += " The dashed line is the untrained model's figure."
    return Section("Training", note, plots.training_curves(trained.journal(), outcome.best_epoch, untrained))


def _common_space(model: RetrievalModel, dataset: Dataset, split: str) -> Section:
    labels, embed = dataset.labels(split), vectors_of(model, dataset)
    vectors, classes = {}, {}
    for modality in MODALITIES:
        items = np.flatnonzero(labels.labelled & (dataset.vector_counts(split, modality) > 0))
        items = fixed_sample(items, _MAPPED_ITEMS)
        vectors[modality] = embed(Rows(split, modality, tuple(items.tolist())), "gallery").cpu().numpy()
        classes[modality] = [names[0] for names in labels[items].names()]
    counts = " and ".join(f"{len(matrix):,} {modality}s" for modality, matrix in vectors.items())
    note = f"t-SNE of the ranked vectors of {counts} of the {split} split, each modality centred, coloured by class."
    return Section("The common space", note, plots.common_space(vectors, classes))
