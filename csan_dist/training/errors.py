"""The ways in which one choice of settings can fail. A campaign records such a trial, and goes on with the others."""

from data_loaders.common.errors import UserError


class Untrainable(UserError):
    """These settings cannot be trained, though others may."""


class Diverged(Untrainable):
    """The loss or the model's output is no longer finite."""


class OutOfMemory(Untrainable):
    """The model, or a step of it, does not fit in the device's memory."""
