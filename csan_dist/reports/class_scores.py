"""The part of a run's report that scores each class."""

from csan_dist.evaluation.scores import Scores
from csan_dist.reports import plots
from csan_dist.reports.page import Section

_MOST_CLASSES = 500
"""A longer table would only make the page slow."""


def class_section(scores: Scores, where: str) -> Section:
    """Each class's MAP, with the queries that it rests on and the untrained figure, as far as the run recorded them.

    Args:
        scores: Scores that have a MAP.
        where: The rows that were scored, such as "test".

    Returns:
        A plot and a table.
    """
    columns: dict[str, dict[str, str]] = {}
    for key, direction in plots.DIRECTION_NAMES.items():
        ours = scores.direction(key)
        if ours.queries_per_class:
            counts = {name: f"{count:,}" for name, count in ours.queries_per_class.items()}
            columns[f"{direction.split()[0].capitalize()} queries"] = counts
        columns[f"MAP, {direction}"] = _rounded(ours.map_per_class)
        if scores.untrained:
            columns[f"Untrained, {direction}"] = _rounded(scores.untrained.direction(key).map_per_class)
    # Where items lack a modality, a class may have queries in one direction only.
    classes = list(scores.i2t.map_per_class | scores.t2i.map_per_class)
    note = "A class with few queries has an uncertain figure."
    if len(classes) > _MOST_CLASSES:
        note += f" The table has {_MOST_CLASSES} of the {len(classes):,} classes, the largest first."
        classes = sorted(classes, key=lambda name: -scores.t2i.queries_per_class.get(name, 0))[:_MOST_CLASSES]
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in classes]
    return Section(f"MAP per class on {where}", note, plots.per_class(scores), [["Class", *columns], *rows])


def _rounded(figures: dict[str, float]) -> dict[str, str]:
    return {name: f"{figure:.3f}" for name, figure in figures.items()}
