"""Make each failure of a build name a line of the user's, and fit on a screen."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ..frontend.cuda.types import Unsupported
from ..model.errors import CompileError, Error
from ..model.signature import Location

_OUR_FAULTS = (Unsupported, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@contextmanager
def placed(location: Location, name: str, users_files: Collection[str]) -> Iterator[None]:
    """`location` and `name` are of the kernel or function that is being built."""
    try:
        yield
    except Error as error:
        message = str(error)
        is_placed = any(re.search(rf"{re.escape(path)}:\d", message) for path in users_files)
        if message.startswith("None: "):  # it is in a library's code
            error.args = (f"{location}: {message.removeprefix('None: ')}",)
        elif isinstance(error, CompileError) and not is_placed:
            error.args = (f"{location}: '{name}' could not be built:\n{message}",)
        raise
    except _OUR_FAULTS as error:
        raise CompileError(
            f"{location}: '{name}' could not be built ({type(error).__name__}: {error!s:.200}). "
            "This is a fault in slang2drjit; writing the code another way usually avoids it."
        ) from error
