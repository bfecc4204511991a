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
from csan_dist.training.records import Epoch
from csan_dist.tuning.campaign import Dimension

Arguments = ParamSpec("Arguments")
DIRECTIONS = {"i2t": "image to text", "t2i": "text to image"}
_STYLE: dict[Any, Any] = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9, "legend.frameon": False}
_MOST_NAMED_CLASSES = 60


def _picture(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @functools.wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        out = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            draw(*arguments, **options).savefig(out, format="png", dpi=160)
        return f"data:image/png;base64,{base64.b64encode(out.getvalue()).decode()}"

    return render


def _panels(count: int, columns: int, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure((10, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _literal(name: object) -> str:
    """Matplotlib reads text between dollar signs as maths, and leaves a label with a leading underscore out."""
    return "\u2009" + str(name)[:40].replace("$", r"\$")


@_picture
def training_curves(history: Sequence[Epoch], best_epoch: int | None) -> Figure:
    terms, epochs = list(history[0].losses), [epoch.epoch for epoch in history]
    figure, panels = _panels(1 + len(terms), 4, height=2.2)
    for key, label in DIRECTIONS.items():
        panels[0].plot(epochs, [getattr(epoch, f"val_map_{key}") for epoch in history], ".-", ms=3, label=label)
    panels[0].legend()
    for panel, term in zip(panels[1:], terms, strict=True):
        panel.plot(epochs, [epoch.losses[term] for epoch in history], ".-", ms=3, color="C7")
    for panel, title in zip(panels, ["validation MAP", *(f"loss: {term}" for term in terms)], strict=True):
        panel.set(title=title, xlabel="epoch")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if best_epoch:
            panel.axvline(best_epoch, color="k", linestyle=":", linewidth=1)
    return figure


@_picture
def precision_curves(curves: Mapping[str, Curve]) -> Figure:
    figure, (by_recall, by_scope) = _panels(2, 2, height=3.4)
    for label, curve in curves.items():
        by_recall.plot(curve.recall, curve.precision, label=_literal(label))
        by_scope.semilogx(curve.scope, curve.precision)
    by_recall.set(title="precision-recall", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    by_scope.set(title="precision-scope", xlabel="results returned", ylim=(0, 1))
    by_recall.legend()
    return figure


@_picture
def per_class(scores: Scores) -> Figure:
    i2t, t2i = scores.i2t.map_per_class, scores.t2i.map_per_class
    names = sorted(i2t, key=lambda name: -i2t[name] - t2i[name])
    figure, (panel,) = _panels(1, 1, height=3.6)
    for shift, values, label in zip((-0.2, 0.2), (i2t, t2i), DIRECTIONS.values(), strict=True):
        panel.bar(np.arange(len(names)) + shift, [values[name] for name in names], 0.4, label=label)
    if len(names) <= _MOST_NAMED_CLASSES:
        panel.set_xticks(range(len(names)), map(_literal, names), rotation=60, ha="right", rotation_mode="anchor")
    panel.set(ylabel="MAP", ylim=(0, 1), xlabel="class, best first")
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@_picture
def cluster_sizes(clusters: Sequence[Cluster]) -> Figure:
    figure, (panel,) = _panels(1, 1)
    panel.bar(range(len(clusters)), [cluster.size for cluster in clusters], color="C7", alpha=0.5, label="all")
    if any(cluster.in_main_class for cluster in clusters):
        panel.bar(range(len(clusters)), [cluster.in_main_class for cluster in clusters], label="of its main class")
        figure.legend(loc="outside upper right", ncols=2)
    panel.set(xlabel="cluster", ylabel="images")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@_picture
def common_space(images: np.ndarray, texts: np.ndarray, classes: Sequence[str]) -> Figure:
    from sklearn.manifold import TSNE

    vectors = np.concatenate([images, texts])
    embedding = TSNE(perplexity=min(30, len(vectors) / 4), init="random", random_state=0, max_iter=500)
    points = embedding.fit_transform(vectors).reshape(2, -1, 2)
    names, codes = np.unique(classes, return_inverse=True)
    palette = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20" if len(names) <= 20 else "turbo"]
    colours = palette(np.arange(len(names)) if len(names) <= 20 else np.linspace(0, 1, len(names)))
    figure, (panel,) = _panels(1, 1, height=6)
    for view, marker, label in zip(points, "o^", ("image", "text"), strict=True):
        panel.scatter(
            view[:, 0],
            view[:, 1],
            s=min(45, 9000 / len(view)),
            c=colours[codes],
            marker=marker,
            linewidths=0,
            alpha=0.8,
        )
        panel.scatter([], [], c="k", marker=marker, label=label)
    for name, colour in zip(names, colours, strict=True) if len(names) <= 20 else ():
        panel.scatter([], [], color=colour, marker="s", label=_literal(name))
    panel.set_axis_off()
    figure.legend(loc="outside right center")
    return figure


@_picture
def setting_effects(
    search: Mapping[str, Dimension], points: Sequence[Mapping[str, Any]], maps: Sequence[float], ended: Sequence[bool]
) -> Figure:
    """Validation MAP against each setting; and over alpha and beta together, where both were searched."""
    has_map = "alpha" in search and "beta" in search
    figure, panels = _panels(len(search) + has_map, 3)
    values, finished = np.array(maps), np.array(ended)

    def axis(key: str) -> tuple[np.ndarray, str]:
        column = [point[key] for point in points]
        if not all(type(value) in (int, float) for value in column):
            return np.array([_literal(value) for value in column]), ""
        is_wide = min(column) > 0 and (search[key].kind == "log" or max(column) > 50 * min(column))
        return np.array(column), "log" if is_wide else ""

    for panel, key in zip(panels, search, strict=False):
        column, scale = axis(key)
        panel.scatter(column[finished], values[finished], s=18, label="ran to the end")
        panel.scatter(column[~finished], values[~finished], s=18, marker="x", color="C7", label="stopped early")
        panel.set(xlabel=key, ylabel="validation MAP", **({"xscale": scale} if scale else {}))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    if has_map:
        (alpha, alpha_scale), (beta, beta_scale) = axis("alpha"), axis("beta")
        squares = panels[-1].scatter(alpha, beta, c=values, marker="s", s=np.where(finished, 110, 30))
        panels[-1].set(xlabel="alpha", ylabel="beta", xscale=alpha_scale or "linear", yscale=beta_scale or "linear")
        figure.colorbar(squares, label="validation MAP")
    return figure
