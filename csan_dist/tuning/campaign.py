"""The campaign file: what to search, how, and for how long."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from csan_dist.evaluation.goals import Goal
from csan_dist.methods import get_method
from csan_dist.training.config_files import lower_keys, read_yaml
from csan_dist.training.request import refuse_conflict
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Address

MOST_TRIALS = 10_000
"""Far more than a search needs, and few enough that listing the trials' folders stays quick."""
_DEFAULT = Path(__file__).with_name("default.yaml")
_KINDS = ("grid", "choice", "uniform", "log")


class Dimension(BaseModel, frozen=True):
    """How one setting is searched."""

    kind: Literal["grid", "choice", "uniform", "log"]
    """A grid tries every value in turn. The others leave the choice to Optuna."""
    values: list[Any]
    """The options, or a range's two ends, in the setting's own type."""


class Campaign(BaseModel, frozen=True, extra="forbid"):
    """The content of a campaign file."""

    method: str = "csan"
    """The method of every trial."""
    recipe: str = "default"
    """The recipe that the settings start from."""
    goal: Goal | None = None
    """What trials are compared by. By default it follows the data."""
    settings: dict[str, Any] = {}
    """Values that replace the recipe's."""
    search: dict[str, Dimension]
    """The settings to search, by name."""
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | None = None
    """The most trials to run."""
    seconds: Annotated[float, Field(gt=0)] | None = None
    """No trial is handed to Ray after this long."""
    prune: bool = True
    """Whether ASHA stops unpromising trials early."""
    workers: Annotated[int, Field(ge=1)] = 1
    """The Ray workers of each trial."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of a GPU, and of its memory, that a one-worker trial gets."""

    def grid(self) -> list[dict[str, Any]]:
        """Every combination of the grid dimensions; one empty point if there are none."""
        axes = {key: dimension.values for key, dimension in self.search.items() if dimension.kind == "grid"}
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]

    @property
    def is_grid(self) -> bool:
        """Whether every dimension is a grid, so that the search ends by itself."""
        return all(dimension.kind == "grid" for dimension in self.search.values())


def load_campaign(
    file: Address | None,
    overrides: Mapping[str, Any],
    settings: Mapping[str, Any],
    own_search: Mapping[str, Any] | None = None,
) -> Campaign:
    """Reads and checks a campaign.

    Args:
        file: The campaign file, or None for the built-in one.
        overrides: Values that replace the file's top-level ones, unless they are None.
        settings: Values that replace those under `settings:`.
        own_search: What the built-in campaign searches in place of the method's `search`.

    Returns:
        The campaign, with each searched value in its setting's own type.
    """
    content = read_yaml(file or _DEFAULT)
    refuse_conflict(file, content, method=overrides.get("method"), goal=overrides.get("goal"))
    content |= {key: value for key, value in overrides.items() if value is not None}
    for key in content:
        if key not in Campaign.model_fields:
            raise unknown(f"key in {file}:", key, Campaign.model_fields)
    if not all(isinstance(content.get(key, {}), dict) for key in ("search", "settings")) or not content.get("search"):
        raise UserError(f"{file} needs a `search:` section, and both it and `settings:` hold lines of `name: value`.")
    content["settings"] = lower_keys(content.get("settings", {})) | lower_keys(settings)
    content |= {key: str(content[key]).lower() for key in ("method", "recipe") if key in content}
    method = get_method(content.get("method", "csan"))
    search = lower_keys(content["search"])
    if file is None:
        search = {key: how for key, how in search.items() if key in method.settings.model_fields} | dict(
            own_search or method.search
        )

    def typed(key: str, value: Any) -> Any:
        return getattr(method.configure(content.get("recipe", "default"), content["settings"] | {key: value}), key)

    content["search"] = {key: _dimension(key, how, typed) for key, how in search.items()}
    try:
        campaign = Campaign.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"Bad campaign value {problem['loc'][0]}={problem['input']}: {problem['msg']}.") from None
    points = math.prod(len(dimension.values) for dimension in campaign.search.values() if dimension.kind == "grid")
    if points > MOST_TRIALS:
        raise UserError(f"The grid has {points:,} points, and a campaign at most {MOST_TRIALS:,} trials.")
    if not (campaign.trials or campaign.seconds or campaign.is_grid):
        raise UserError(f"{file} searches a distribution, so it needs a budget: `trials:` or `seconds:`.")
    return campaign


def _dimension(key: str, how: Any, typed: Callable[[str, Any], Any]) -> Dimension:
    forms = lower_keys(how) if isinstance(how, dict) else {}
    kind, values = next(iter(forms.items()), (None, None))
    if len(forms) != 1 or kind not in _KINDS or not isinstance(values, list) or not values:
        raise UserError(
            f"Search {key} by {{grid: [...]}}, {{choice: [...]}}, {{uniform: [LOW, HIGH]}} or {{log: [LOW, HIGH]}}."
        )
    values = list(dict.fromkeys(typed(key, value) for value in values))
    if kind in ("uniform", "log"):
        numeric = len(values) == 2 and all(type(value) in (int, float) for value in values)
        if not numeric or values[0] >= values[1] or (kind == "log" and values[0] <= 0):
            raise UserError(f"The {kind} range of {key} needs two rising numbers{', above 0' * (kind == 'log')}.")
    return Dimension(kind=kind, values=values)
