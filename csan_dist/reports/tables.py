"""A comparison as text, Markdown, LaTeX or CSV. Users' names stay text in each."""

import re
from collections.abc import Callable

from csan_dist.reports.score_tables import gap_text
from csan_dist.reports.text import aligned
from csan_dist.tuning.results import MEASURES, Comparison, Row
from data_loaders.common.spreadsheets import delimited

_TO_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_TO_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_TO_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def cells(comparison: Comparison) -> list[list[str]]:
    """Rounds a comparison's figures for a table. MAP's columns need labels, and recall's a goal that reads it.

    Args:
        comparison: What `compare` returned.

    Returns:
        The header, then the rows.
    """
    rows = comparison.rows
    measures = dict(MEASURES) if any(row.goal != "pair" or "map" in row.mean for row in rows) else {}
    measures |= {"mean_recall": "Recall"} if any(row.goal != "class" for row in rows) else {}
    header = ["Dataset", "Method", *measures.values(), "Val", "Seconds", "Gap to best (95% interval)"]
    return [header, *(_row_cells(row, list(measures)) for row in rows)]


def _row_cells(row: Row, measures: list[str]) -> list[str]:
    def figure(key: str) -> str:
        deviation = f" ±{row.deviation[key]:.3f}" if key in row.deviation else ""
        return f"{row.mean[key]:.3f}{deviation}" if key in row.mean else "-"

    names = [" ".join(name.split()) for name in (row.dataset, row.method)]
    if row.failed:
        return [*names, *map(figure, measures), "-", "-", f"{row.failed} of {row.runs} runs failed"]
    val = f"{row.mean['val_score']:.3f}" if "val_score" in row.mean else "-"
    return [*names, *map(figure, measures), val, f"{row.mean['seconds']:.1f}", gap_text(row.gap) if row.gap else "best"]


def as_text(comparison: Comparison) -> str:
    """Formats a comparison for a terminal.

    Args:
        comparison: What `compare` returned.

    Returns:
        Aligned columns.
    """
    return aligned(cells(comparison))


def as_markdown(comparison: Comparison) -> str:
    """Formats a comparison for a web page.

    Args:
        comparison: What `compare` returned.

    Returns:
        A Markdown table.
    """

    def escaped(cell: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)

    header, *rows = ([escaped(cell) for cell in row] for row in cells(comparison))
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def as_latex(comparison: Comparison) -> str:
    """Formats a comparison for a paper.

    Args:
        comparison: What `compare` returned.

    Returns:
        A LaTeX `tabular`.
    """
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(_TO_LATEX)) for cell in line) + r" \\" for line in cells(comparison)
    )
    begin = rf"\begin{{tabular}}{{ll{'r' * (len(cells(comparison)[0]) - 2)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def as_csv(comparison: Comparison) -> str:
    """Formats a comparison for a spreadsheet or a program.

    Args:
        comparison: What `compare` returned.

    Returns:
        CSV, with one unrounded number in each cell.
    """
    keys, by_goal = [*MEASURES, "val_map", "seconds"], ["mean_recall", "score", "val_score"]
    lines: list[list[object]] = [
        ["dataset", "method", "runs", "failed", *keys, *(f"{k}_sd" for k in keys), "gap", "gap_low", "gap_high"]
    ]
    lines[0] += ["goal", *by_goal, *(f"{key}_sd" for key in by_goal)]
    for row in comparison.rows:
        figures = [*map(row.mean.get, keys), *map(row.deviation.get, keys), *(row.gap or [None] * 3)]
        lines.append([row.dataset, row.method, row.runs, row.failed, *figures, row.goal])
        lines[-1] += [*map(row.mean.get, by_goal), *map(row.deviation.get, by_goal)]
    return delimited(lines).rstrip("\n")


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
}
