"""A comparison as text, Markdown, LaTeX or CSV. Users' names stay text in each."""

import re
from collections.abc import Callable

from csan_dist.reports.text import aligned
from csan_dist.tuning.results import MEASURES, Comparison, Row
from data_loaders.common.spreadsheets import delimited

HEADER = ["Dataset", "Method", *MEASURES.values(), "Val", "Seconds", "Gap to best (95% interval)"]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def cells(row: Row) -> list[str]:
    names = [" ".join(name.split()) for name in (row.dataset, row.method)]
    if row.failed:
        return [*names, *["-"] * (len(HEADER) - 3), f"{row.failed} of {row.runs} runs failed"]
    figures = [f"{row.mean[key]:.3f}" + (f" ±{row.deviation[key]:.3f}" if row.deviation else "") for key in MEASURES]
    gap = "{:+.3f} ({:+.3f} to {:+.3f})".format(*row.gap) if row.gap else "best"
    return [*names, *figures, f"{row.mean['val_map']:.3f}", f"{row.mean['seconds']:.1f}", gap]


def as_text(comparison: Comparison) -> str:
    return aligned([HEADER, *map(cells, comparison.rows)])


def as_markdown(comparison: Comparison) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)

    rows = ([escaped(cell) for cell in cells(row)] for row in comparison.rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in [HEADER, ["---"] * len(HEADER), *rows])


def as_latex(comparison: Comparison) -> str:
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in line) + r" \\"
        for line in [HEADER, *map(cells, comparison.rows)]
    )
    begin = rf"\begin{{tabular}}{{ll{'r' * (len(HEADER) - 2)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def as_csv(comparison: Comparison) -> str:
    """A number in each cell, unrounded."""
    keys = [*MEASURES, "val_map", "seconds"]
    lines: list[list[object]] = [
        ["dataset", "method", "runs", "failed", *keys, *(f"{k}_sd" for k in keys), "gap", "gap_low", "gap_high"]
    ]
    for row in comparison.rows:
        figures = [*map(row.mean.get, keys), *map(row.deviation.get, keys), *(row.gap or [None] * 3)]
        lines.append([row.dataset, row.method, row.runs, row.failed, *figures])
    return delimited(lines).rstrip("\n")


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
}
