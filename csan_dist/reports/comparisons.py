"""The report of a comparison of methods."""

from collections.abc import Iterator

from csan_dist.evaluation.goals import TITLES
from csan_dist.models.card import UNTRAINED
from csan_dist.reports import plots, tables
from csan_dist.reports.page import Section
from csan_dist.tuning.records import ComparisonFolder
from csan_dist.tuning.results import summarise


def comparison_sections(folder: ComparisonFolder) -> Iterator[Section]:
    """Reports a finished comparison.

    Args:
        folder: The comparison.

    Yields:
        The table, and for each dataset with labels the methods' precision curves.
    """
    spec, comparison = folder.spec(), summarise(folder)
    seeds = "one seed" if spec.seeds == 1 else f"{spec.seeds} seeds"
    goals = {row.dataset: row.goal for row in comparison.rows}
    scores = "; ".join(f"{TITLES[goal]} on {dataset}" for dataset, goal in goals.items())
    note = (
        f"Test figures: the mean and standard deviation over {seeds} and each dataset's folds. "
        f"Val and the gap are of the goal's score: {scores}."
    )
    yield Section("Results", note, table=tables.cells(comparison))
    for dataset in spec.datasets:
        outcomes = {variant: folder.run(spec, dataset, variant, 0, 0).outcome() for variant in spec.variants}
        tests = {variant: outcome.test for variant, outcome in outcomes.items() if outcome and outcome.test}
        if untrained := next((test.untrained for test in tests.values()), None):
            tests[UNTRAINED] = untrained
        for key, direction in plots.DIRECTION_NAMES.items():
            curves = {variant: curve for variant, test in tests.items() if (curve := test.direction(key).curve)}
            if curves:
                picture = plots.precision_curves(curves)
                yield Section(f"{dataset}: {direction}", "On test, first fold and seed.", picture)
