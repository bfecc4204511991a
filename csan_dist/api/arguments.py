"""Checks the arguments of the public functions against their type annotations."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pydantic import ValidationError, validate_call

from data_loaders.common.errors import UserError, redact

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator that refuses a value of the wrong type before any work, with a `UserError` that names the argument.

    Args:
        function: A function whose parameters all have annotations.
    """
    validated = validate_call(config={"arbitrary_types_allowed": True})(function)

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        given = inspect.signature(function).bind(*arguments, **options).arguments
        try:
            return validated(*arguments, **options)
        except ValidationError as error:
            if error.title != function.__name__:
                raise  # It comes from inside the function, and not from its arguments.
            problem = error.errors()[0]
            name = place if isinstance(place := problem["loc"][0], str) else list(given)[place]
            shown = reprlib.repr(redact(value) if isinstance(value := given[name], str) else value)
            raise UserError(f"{function.__name__}() cannot take {name}={shown}: {problem['msg']}.") from None

    return call
