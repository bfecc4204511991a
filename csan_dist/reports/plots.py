"""The report's figures, each as a data URI."""

import base64
import functools
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from csan_dist.clustering.records import Cluster
from csan_dist.evaluation.scores import Curve, Scores
from csan_dist.reports.verdict import MEASURE_NAMES
from csan_dist.training.records import Epoch
from csan_dist.tuning.campaign import Dimension
from data_loaders.datasets.items import Modality

Arguments = ParamSpec("Arguments")
DIRECTION_NAMES = {"i2t": "image to text", "t2i": "text to image"}
_STYLE: dict[Any, Any] = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9, "legend.frameon": False}
_UNTRAINED_LINE: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
_WIDTH_INCHES, _DOTS_PER_INCH = 10, 160
"""Somewhat more pixels than the page is wide, so that text is sharp."""
_MOST_NAMED_CLASSES = 60
"""More names than this overlap on an axis."""
_MOST_LABEL_CHARACTERS = 40
"""A longer name would squeeze the plot itself."""
_WIDE_RANGE = 50
"""Values whose largest is this many times their smallest need a logarithmic axis."""
_LARGEST_MARKER, _ALL_MARKERS = 45, 18000
"""Areas in square points. Markers shrink as they grow in number, so that they hide few others."""
_PERPLEXITY, _TSNE_STEPS = 30, 500
"""scikit-learn's default perplexity, and half its steps, after which a thousand points have settled."""


def _as_data_uri(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Makes a function that returns a figure return it as a PNG in a data URI."""

    @functools.wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        out = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            draw(*arguments, **options).savefig(out, format="png", dpi=_DOTS_PER_INCH)
        return f"data:image/png;base64,{base64.b64encode(out.getvalue()).decode()}"

    return render


def _panels(count: int, columns: int, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure((_WIDTH_INCHES, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _literal(name: object) -> str:
    """Matplotlib reads text between dollar signs as maths, and leaves a label with a leading underscore out."""
    return "\u2009" + str(name)[:_MOST_LABEL_CHARACTERS].replace("$", r"\$")


@_as_data_uri
def training_curves(history: Sequence[Epoch], best_epoch: int | None, untrained: Scores | None) -> Figure:
    """Plots the validation measures that the run's goal reads, and each loss term, by epoch.

    Args:
        history: The run's epochs.
        best_epoch: The epoch to mark; 0 or None for none.
        untrained: The untrained model's validation scores, if there are any.
    """
    first, epochs = history[0], [epoch.epoch for epoch in history]
    measures = {key: name for key, name in MEASURE_NAMES.items() if key in first.figures()}
    titles = [*(f"validation {name}" for name in measures.values()), *(f"loss: {term}" for term in first.losses)]
    figure, panels = _panels(len(titles), min(4, max(2, len(titles))), height=2.2)
    for panel, measure in zip(panels, measures, strict=False):
        by_direction = {f"map_{key}": name for key, name in DIRECTION_NAMES.items()}
        for key, label in (by_direction if measure == "map" else {measure: ""}).items():
            panel.plot(epochs, [epoch.figures()[key] for epoch in history], ".-", ms=3, label=label)
        if untrained:
            panel.axhline(untrained.headline()[measure], color="k", **_UNTRAINED_LINE)
        if measure == "map":
            panel.legend()
    for panel, term in zip(panels[len(measures) :], first.losses, strict=True):
        panel.plot(epochs, [epoch.losses[term] for epoch in history], ".-", ms=3, color="C7")
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel="epoch")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        if best_epoch:
            panel.axvline(best_epoch, color="k", linestyle=":", linewidth=1)
    return figure


@_as_data_uri
def precision_curves(curves: Mapping[str, Curve], untrained: Mapping[str, Curve] | None = None) -> Figure:
    """Plots precision against recall, and against the number of results.

    Args:
        curves: Each curve, by its label.
        untrained: The untrained model's curves under the same labels, which are dashed in the same colours.
    """
    figure, (by_recall, by_scope) = _panels(2, 2, height=3.4)

    def draw(curve: Curve, label: str, **style: Any) -> None:
        by_recall.plot(curve.recall, curve.precision, label=_literal(label), **style)
        by_scope.semilogx(curve.scope, curve.precision, **style)

    for number, (label, curve) in enumerate(curves.items()):
        draw(curve, label, color=f"C{number}")
        if untrained:
            draw(untrained[label], f"{label}, untrained", color=f"C{number}", **_UNTRAINED_LINE)
    by_recall.set(title="precision-recall", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    by_scope.set(title="precision-scope", xlabel="results returned", ylim=(0, 1.02))
    by_recall.legend()
    return figure


@_as_data_uri
def per_class(scores: Scores) -> Figure:
    """Plots each class's MAP in both directions, beside the untrained figure if there is one.

    Args:
        scores: Scores that have a MAP.
    """
    i2t, t2i = scores.i2t.map_per_class, scores.t2i.map_per_class
    names = sorted(i2t | t2i, key=lambda name: -i2t.get(name, 0) - t2i.get(name, 0))
    is_few, bar_width = len(names) <= _MOST_NAMED_CLASSES, 0.4
    figure, (panel,) = _panels(1, 1, height=3.6)

    def heights(of: Scores, direction: str) -> list[float]:
        return [of.direction(direction).map_per_class.get(name, math.nan) for name in names]

    for side, (key, label) in zip((-1, 1), DIRECTION_NAMES.items(), strict=True):
        places = np.arange(len(names)) + side * bar_width / 2
        if is_few:
            panel.bar(places, heights(scores, key), bar_width, label=label)
        else:  # Thousands of bars take seconds to draw.
            panel.plot(places, heights(scores, key), ".", ms=3, label=label)
        if scores.untrained:
            plain = heights(scores.untrained, key)
            ends = places - bar_width / 2, places + bar_width / 2
            panel.hlines(plain, *ends, color="k", label="untrained" if side > 0 else "")
    if is_few:
        panel.set_xticks(range(len(names)), map(_literal, names), rotation=60, ha="right", rotation_mode="anchor")
    panel.set(ylabel="MAP", ylim=(0, 1.02), xlabel="class, best first")
    figure.legend(loc="outside upper right", ncols=3)
    return figure


@_as_data_uri
def cluster_sizes(clusters: Sequence[Cluster]) -> Figure:
    """Plots each cluster's size, and how much of it is of its main class.

    Args:
        clusters: The clusters, in order.
    """
    figure, (panel,) = _panels(1, 1)
    panel.bar(range(len(clusters)), [cluster.size for cluster in clusters], color="C7", alpha=0.5, label="all")
    if any(cluster.in_main_class for cluster in clusters):
        panel.bar(range(len(clusters)), [cluster.in_main_class for cluster in clusters], label="of its main class")
        figure.legend(loc="outside upper right", ncols=2)
    panel.set(xlabel="cluster", ylabel="images")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@_as_data_uri
def common_space(vectors: Mapping[Modality, np.ndarray], classes: Mapping[Modality, Sequence[str]]) -> Figure:
    """Maps images and texts to a plane with t-SNE.

    Args:
        vectors: For each modality, a vector a row.
        classes: For each modality, each row's class.
    """
    from sklearn.manifold import TSNE

    # A pretrained space keeps images and texts far apart. That offset would hide how well their classes line up.
    rows = np.concatenate([matrix - matrix.mean(axis=0) for matrix in vectors.values()])
    tsne = TSNE(perplexity=min(_PERPLEXITY, len(rows) / 4), init="random", random_state=0, max_iter=_TSNE_STEPS)
    points, modality_of_row = tsne.fit_transform(rows), np.repeat(list(vectors), list(map(len, vectors.values())))
    names, codes = np.unique([name for modality in vectors for name in classes[modality]], return_inverse=True)
    palettes = [matplotlib.colormaps[name] for name in ("tab10", "tab20")]
    distinct = next((palette for palette in palettes if len(names) <= palette.N), None)
    colours = distinct(range(len(names))) if distinct else matplotlib.colormaps["turbo"](np.linspace(0, 1, len(names)))
    figure, (panel,) = _panels(1, 1, height=6)
    area = min(_LARGEST_MARKER, _ALL_MARKERS / len(rows))
    for modality, marker in zip(vectors, "o^", strict=True):
        own = modality_of_row == modality
        x, y = points[own].T
        panel.scatter(x, y, s=area, c=colours[codes[own]], marker=marker, linewidths=0, alpha=0.8)
        panel.scatter([], [], c="k", marker=marker, label=modality)
    for name, colour in zip(names, colours, strict=True) if distinct else ():
        panel.scatter([], [], color=colour, marker="s", label=_literal(name))
    panel.set_axis_off()
    figure.legend(loc="outside right center")
    return figure


@_as_data_uri
def setting_effects(
    search: Mapping[str, Dimension],
    points: Sequence[Mapping[str, Any]],
    scores: Sequence[float],
    ended: Sequence[bool],
    title: str,
) -> Figure:
    """Plots the trials' scores against each setting, and over alpha and beta together where both were searched.

    Args:
        search: The settings that were searched.
        points: Each trial's settings.
        scores: Each trial's validation score.
        ended: Whether each trial ran to its end.
        title: What the score is called.
    """
    has_alpha_and_beta = "alpha" in search and "beta" in search
    figure, panels = _panels(len(search) + has_alpha_and_beta, 3)
    values, finished = np.array(scores), np.array(ended)

    def axis(key: str) -> tuple[np.ndarray, str]:
        column = [point[key] for point in points]
        if not all(type(value) in (int, float) for value in column):
            return np.array([_literal(value) for value in column]), ""
        is_wide = min(column) > 0 and (search[key].kind == "log" or max(column) > _WIDE_RANGE * min(column))
        return np.array(column), "log" if is_wide else ""

    for panel, key in zip(panels, search, strict=False):
        column, scale = axis(key)
        panel.scatter(column[finished], values[finished], s=18, label="ran to the end")
        panel.scatter(column[~finished], values[~finished], s=18, marker="x", color="C7", label="stopped early")
        panel.set(xlabel=key, ylabel=title, **({"xscale": scale} if scale else {}))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    if has_alpha_and_beta:
        (alpha, alpha_scale), (beta, beta_scale) = axis("alpha"), axis("beta")
        squares = panels[-1].scatter(alpha, beta, c=values, marker="s", s=np.where(finished, 110, 30))
        panels[-1].set(xlabel="alpha", ylabel="beta", xscale=alpha_scale or "linear", yscale=beta_scale or "linear")
        figure.colorbar(squares, label=title)
    return figure
