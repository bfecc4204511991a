"""The names of runs, experiments and registered models."""

import re
import time
import uuid

from csan_dist.tracking.folder import SPEC
from csan_dist.tracking.lease import LEASES
from csan_dist.tracking.relocation import ARTIFACTS
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location

_MAX_NAME_LENGTH = 200  # A file's name takes 255 bytes and a registered model's 256 characters, with what we append.
_MAX_STEM_LENGTH = 100  # Leaves room in a name for the method and the time.


def plain_name(text: str) -> str:
    """A form of a text that is valid in the name of a run or of a registered model.

    Args:
        text: Any text, such as a dataset's name.
    """
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")[:_MAX_STEM_LENGTH] or "dataset"


def run_location(storage: Location, name: str | None, stem: str) -> Location:
    """The folder of a run. A name that is taken by something other than a run is refused.

    Args:
        storage: The folder that holds the runs.
        name: The name that the user gave, or None for a new run.
        stem: How a new run's name starts.
    """
    if name is None:
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    elif (
        not re.fullmatch(r"\w[\w.-]*", name) or len(name) > _MAX_NAME_LENGTH or name.startswith(("mlflow.", ARTIFACTS))
    ):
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
    """The name of a run's MLflow experiment.

    Args:
        given: The user's choice, if any, which is checked.
        default: The name otherwise.
    """
    if given is not None and not 0 < len(given.strip()) <= _MAX_NAME_LENGTH:
        raise UserError(f"An experiment's name has 1 to {_MAX_NAME_LENGTH} characters.")
    return given or default


def registered_name(given: str | None, default: str) -> str:
    """The name under which a run's model is registered.

    Args:
        given: The user's choice, if any, which is checked.
        default: The name otherwise.
    """
    if given is None:
        return default
    if not (re.fullmatch(r"(?!\.\.|\.$)[^/:@%?#]+", given) and given.strip() and len(given) <= _MAX_NAME_LENGTH):
        raise UserError(
            f"A registered model's name has 1 to {_MAX_NAME_LENGTH} characters, none of / : @ % ? # and no leading "
            f"dots, unlike {given!r}."
        )
    return given
