"""The names of runs, experiments and registered models."""

import re
import time
import uuid

from csan_dist.tracking.folder import SPEC
from csan_dist.tracking.lease import LEASES
from csan_dist.tracking.relocation import ARTIFACTS
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location


def plain_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:100] or "dataset"


def run_location(storage: Location, name: str | None, stem: str) -> Location:
    """The folder of the named run, or of a new one. It never lands on a folder that is something else."""
    if name is None:
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    elif not re.fullmatch(r"\w[\w.-]{0,199}", name) or name.startswith(("mlflow.", ARTIFACTS)):
        raise UserError(
            f"A run's name has only letters, digits, '.', '_' and '-', and is not MLflow's, unlike {name!r}."
        )
    location = storage / name
    if storage.is_file():
        raise UserError(f"The storage {storage} is a file, not a folder.")
    held = {"a file"} if location.is_file() else {entry for entry in location.names() if not entry.startswith(".")}
    if SPEC not in held and held - {LEASES}:
        raise UserError(f"{location} exists and is not a run. Choose another name.")
    if not held:
        location.refuse_unwritable()
    return location


def experiment_name(given: str | None, default: str) -> str:
    if given is not None and not 0 < len(given.strip()) <= 200:
        raise UserError("An experiment's name has 1 to 200 characters.")
    return given or default


def registered_name(given: str | None, default: str) -> str:
    if given is not None and not (re.fullmatch(r"(?!\.\.|\.$)[^/:@%?#]{1,200}", given) and given.strip()):
        raise UserError(
            "A registered model's name has 1 to 200 characters, none of / : @ % ? # and no leading dots, "
            f"unlike {given!r}."
        )
    return given or default
