"""Say how one object pickles."""

from collections.abc import Callable
from typing import Any


def pickles_as(value: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `value`, which from now on pickles as `function(*arguments)`."""
    value.__reduce_ex__ = lambda _: (function, arguments)
    return value
