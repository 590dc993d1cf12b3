"""`grad`: the gradient of a Slang function, as a function that can be differentiated again."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from ..model.errors import ArgumentError
from ..pickling import restore_gradient
from ..runtime.functions.function import SlangFunction


def grad(function: Callable[..., Any], wrt: str) -> Callable[..., Any]:
    """The gradient of `function` in its parameter `wrt`.

    `function` is a plain function or a bound method of a module, with one scalar result. What is
    returned takes the same arguments, and gives a value of that parameter's type.
    """
    # Not a bound method again: Python pickles and copies one by its name, which is the primal's.
    if isinstance(function, MethodType) and isinstance(function.__func__, SlangFunction):
        function = partial(function.__func__, function.__self__)
    if isinstance(function, partial) and isinstance(function.func, SlangFunction):
        return partial(grad(function.func, wrt), *function.args, **function.keywords)
    if not isinstance(function, SlangFunction):
        raise ArgumentError(
            f"grad() takes a plain Slang function or a bound method, but got {function!r:.100}. "
            "For a kernel, use bwd_diff inside it. For a Python function, use dr.backward."
        )
    if not isinstance(wrt, str):
        raise ArgumentError(f"grad(): 'wrt' is the name of a parameter, but got {wrt!r:.100}.")
    return restore_gradient(function, wrt)
