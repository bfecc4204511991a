"""The report of a tuning campaign."""

from collections.abc import Iterator

from csan_dist.evaluation.goals import TITLES
from csan_dist.reports import plots
from csan_dist.reports.page import Section
from csan_dist.reports.runs import run_sections
from csan_dist.training.records import RunOutcome, TrainingFolder
from csan_dist.tuning.campaign import Dimension


def campaign_sections(folder: TrainingFolder) -> Iterator[Section]:
    """Reports a finished campaign.

    Args:
        folder: The campaign.

    Yields:
        The winner's sections, as for a run, and then those that compare the trials.
    """
    spec, outcome = folder.spec(), folder.outcome()
    assert outcome and outcome.winner
    yield from run_sections(folder, trained=folder.child(outcome.winner))

    search = {key: Dimension.model_validate(value) for key, value in spec.campaign["search"].items()}
    rows, points, scores, finished = [], [], [], []
    for trial in folder.children():
        settings, ended, history = trial.spec().settings, trial.outcome(), trial.journal()
        status = _status(ended)
        # The winner was chosen by the score of the kept model, which need not be that of any epoch.
        kept = ended.chosen_on.score(spec.goal) if ended and ended.chosen_on else None
        score = max((epoch.val_score for epoch in history), default=None) if kept is None else kept
        tried = [f"{settings[key]:.3g}" if isinstance(settings[key], float) else settings[key] for key in search]
        rows.append([trial.location.name, status, len(history), "-" if score is None else f"{score:.4f}", *tried])
        if status != "failed" and score is not None:
            points.append(settings)
            scores.append(score)
            finished.append(status == "finished")
    title = TITLES[spec.goal]
    note = f"Each trial's {title} on validation. A trial that was stopped early had fewer epochs to reach it."
    yield Section("Each setting's effect", note, plots.setting_effects(search, points, scores, finished, title))
    header = ["Trial", "Status", "Epochs", f"Validation {title}", *search]
    yield Section("Trials", f"The model above is that of the winner, {outcome.winner}.", table=[header, *rows])


def _status(outcome: RunOutcome | None) -> str:
    if outcome is None:
        return "running"
    return "stopped early" if outcome.pruned else outcome.status.lower()
