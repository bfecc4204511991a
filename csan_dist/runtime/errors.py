"""Tells the errors that a retry would only repeat from the faults that it may get past."""

from data_loaders.common.errors import UserError
from data_loaders.common.storage import is_outage


def is_permanent(error: BaseException) -> bool:
    """Whether a worker's error would come again after a restart, as a diverged loss or a full disk does.

    Args:
        error: What the worker raised.

    Returns:
        True for a `UserError`, and for the operating system's errors other than an outage of the storage.
    """
    # Only Python's own OSErrors count. Libraries derive others from it, such as Ray's timeouts.
    is_system_error = isinstance(error, OSError) and type(error).__module__ == "builtins"
    return isinstance(error, UserError) or (is_system_error and not is_outage(error))
