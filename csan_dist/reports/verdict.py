"""Says in one sentence whether training made search better."""

from csan_dist.evaluation.scores import Gap, Scores

MEASURE_NAMES = {"map": "MAP", "mean_recall": "mean recall"}
"""What a report calls each headline measure."""


def verdict(scores: Scores, where: str, *, kept_untrained: bool = False) -> str:
    """Judges a model by every measure that was taken, since a gain in its goal may cost another.

    A change counts only if its 95% interval leaves out zero.

    Args:
        scores: The model's, with the untrained ones if there are any.
        where: The rows that were scored, such as "test".
        kept_untrained: Whether the model is the untrained one, which training did not beat.

    Returns:
        One sentence.
    """
    ours = scores.headline()
    measures = {key: name for key, name in MEASURE_NAMES.items() if key in ours}
    figures = " and ".join(f"{name} {ours[key]:.3f}" for key, name in measures.items())
    if kept_untrained:
        return f"Training did not help, so the model is the untrained one, with {figures} on {where}."
    if not scores.untrained:
        return f"The model reaches {figures} on {where}."
    plain, gains = scores.untrained.headline(), [scores.gain[key] for key in measures]
    conclusion = {
        (True, False): "Training made search better",
        (False, True): "Training made search worse",
        (True, True): "Training made search better in one way and worse in another",
        (False, False): "Training made no clear difference",
    }[any(gain.low > 0 for gain in gains), any(gain.high < 0 for gain in gains)]
    changes = (_change(name, plain[key], ours[key], scores.gain[key]) for key, name in measures.items())
    return f"{conclusion} on {where}: {', and '.join(changes)}."


def _change(measure: str, before: float, after: float, gain: Gap) -> str:
    if gain.low <= 0 <= gain.high:
        return f"{measure} stayed about the same ({before:.3f} to {after:.3f})"
    return f"{measure} {'rose' if gain.low > 0 else 'fell'} from {before:.3f} to {after:.3f}"
