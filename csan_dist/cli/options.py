"""Options that several commands share."""

import re
from typing import Annotated

import typer

from csan_dist import encoders
from csan_dist.evaluation import goals
from csan_dist.runtime import devices
from data_loaders.common.errors import UserError

Device = Annotated[
    devices.Device, typer.Option(case_sensitive=False, help="auto takes GPUs where torch can use enough of them.")
]
Precision = Annotated[
    encoders.Precision,
    typer.Option(case_sensitive=False, help="auto encodes in int8 or bfloat16 where that keeps the vectors."),
]
Method = Annotated[str | None, typer.Option(metavar="NAME", help="See docs/methods.md. [default: csan]")]
Recipe = Annotated[str | None, typer.Option(metavar="NAME", help="default, or paper for the published settings.")]
Goal = Annotated[
    goals.Goal | None,
    typer.Option(case_sensitive=False, help="Class MAP, mean recall of pairs, or both. [default: from the data]"),
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as lr=1e-3. Repeatable.")
]
Name = Annotated[str | None, typer.Option(metavar="RUN", help="Names the run. Give a name again to continue it.")]
Experiment = Annotated[
    str | None, typer.Option(metavar="NAME", help="MLflow experiment. [default: the dataset's name]")
]
Register = Annotated[str | None, typer.Option(metavar="NAME", help="Registered model. [default: DATASET-METHOD]")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Turns the values of `--set KEY=VALUE` into a mapping."""
    settings = {}
    for assignment in assignments or []:
        key, is_pair, value = assignment.partition("=")
        if not is_pair:
            raise UserError(f"--set takes KEY=VALUE, not {assignment!r}.")
        settings[key] = value.strip().lower()
    return settings


def parse_workers(text: str | None) -> tuple[int, int] | None:
    """Turns the value of `--workers`, a number or a range, into the fewest and the most workers."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:[-:,]\s*(\d+)\s*)?", text)):
        raise UserError(f"--workers takes a number such as 4, or an elastic range such as 2-8, not {text!r}.")
    return int(match[1]), int(match[2] or match[1])
