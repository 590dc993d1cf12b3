"""The `%%slang` cell of IPython and Jupyter."""

import keyword
import re
from typing import Any

from ..model.errors import ArgumentError, Error
from .module import loadSource

_FIRST_LINE = re.compile(r"\s*([^\s,]*)[\s,]*(.*)", re.DOTALL)


def register(shell: Any) -> None:
    def slang(line: str, cell: str) -> None:
        """Load this cell as a Slang module, into the variable NAME.

            %%slang NAME [loadModule's options, as Python keywords]

        For example: %%slang blur defines={"RADIUS": radius}, cudaFastMath=True
        """
        try:
            name, options = _read(line, shell.user_ns)
            # The empty line stands for `%%slang`, so that errors count lines as the cell does.
            shell.user_ns[name] = loadSource(f"\n{cell}", f"{name} (cell)", **options)
        except Error as error:
            # IPython shows this in place of a traceback, which would be all of our code.
            lines = f"{type(error).__name__}: {error}".splitlines()
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
            raise

    slang._ipython_magic_no_var_expand = True  # type: ignore[attr-defined]  # braces are Python's
    shell.register_magic_function(slang, "cell")


def _read(line: str, variables: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    name, options = _FIRST_LINE.findall(line)[0]
    if not name.isidentifier() or keyword.iskeyword(name):
        given = f", and '{name}' is not one" * bool(name)
        raise ArgumentError(f"%%slang needs a variable's name, as in `%%slang model`{given}.")
    try:
        keywords = eval(f"(lambda **options: options)({options}\n)", variables)
    except Exception as error:
        raise ArgumentError(
            f"%%slang {name}: the options must be Python keywords, as in `%%slang {name} "
            f'defines={{"N": 4}}, verbose=True`. These gave: {error}'
        ) from None
    if taken := sorted(keywords.keys() & {"name", "path", "text"}):
        raise ArgumentError(f"%%slang {name}: '{taken[0]}' is not an option. The cell supplies it.")
    return name, keywords
