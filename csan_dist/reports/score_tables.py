"""A model's scores as a table, beside the untrained ones where there are any."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.evaluation.scores import Gap, Scores

_GAIN_OF_LINE = {"MAP": "map", "mean recall": "mean_recall", "nDCG@10": "ndcg_at_10", "P@10": "precision_at_10"}


def score_table(splits: Mapping[str, Scores]) -> str:
    """A block of text for each split."""
    return "\n\n".join(
        f"{split}: {context_of(scores)}\n{aligned(score_rows(scores))}" for split, scores in splits.items()
    )


def score_rows(scores: Scores) -> list[list[str]]:
    """A header, and a row for each measure."""
    plain = _lines(scores.untrained) if scores.untrained else {}
    rows = [["", "image>text", "text>image", "mean", *(["untrained", "gain (95% interval)"] if plain else [])]]
    for name, figures in _lines(scores).items():
        rows.append([name, *("" if figure is None else f"{figure:.4f}" for figure in figures)])
        if plain:
            gain = scores.gain.get(_GAIN_OF_LINE.get(name, ""))
            rows[-1] += [f"{plain[name][-1]:.4f}", gap_text(gain) if gain else ""]
    return rows


def context_of(scores: Scores) -> str:
    """What the figures were measured on. They do not compare across galleries."""
    parts = [f"gallery of {scores.gallery_size:,} items"]
    if scores.trained_on:
        parts.append(f"{scores.trained_on:,} left out that the model was trained on")
    if scores.chance is not None:
        parts += [f"{scores.unlabelled:,} unlabelled left out of MAP"] if scores.unlabelled else []
        parts.append(f"chance MAP {scores.chance:.3f}")
    if scores.judged:
        parts.append(f"{scores.judged.queries:,} of your queries on {scores.judged.gallery_size:,} images")
    return ", ".join([*parts, f"data {scores.fingerprint}"])


def gap_text(gap: Gap) -> str:
    """A gap with its interval, as in +0.021 (+0.008 to +0.034)."""
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*gap)


def _lines(scores: Scores) -> dict[str, tuple[float | None, float | None, float | None]]:
    """Each measure from image to text, from text to image, and as the mean of both."""
    i2t, t2i, both = scores.i2t, scores.t2i, {}
    if scores.map_i2t is not None and scores.map_t2i is not None:
        both["MAP"] = scores.map_i2t, scores.map_t2i
    both |= {f"MAP@{k}": (i2t.map_at[k], t2i.map_at[k]) for k in i2t.map_at}
    both |= {f"pair R@{k}": (i2t.pair_recall_at[k], t2i.pair_recall_at[k]) for k in i2t.pair_recall_at}
    if i2t.pair_recall_at:
        both["mean recall"] = fmean(i2t.pair_recall_at.values()), fmean(t2i.pair_recall_at.values())
    lines: dict = {name: (*figures, fmean(figures)) for name, figures in both.items()}
    if scores.map_by_caption is not None:
        lines["MAP by caption"] = None, None, scores.map_by_caption
    if judged := scores.judged:
        lines["nDCG@10"] = None, judged.ndcg_at_10, judged.ndcg_at_10
        lines["P@10"] = None, judged.precision_at_10, judged.precision_at_10
    return lines
