"""Make the initial values of a struct's fields visible, which Slang's reflection does not.

A default constructor would not do: a struct that holds a view has none, and its own `__init` may
overwrite them. So the declarations are copied into a static method, as local variables.
"""

from .declarations import Declarations
from .sources import Snapshot

METHOD = "s2d_initial_values"


def with_initial_values(
    files: Snapshot, path: str, struct: tuple[str, ...], statements: str
) -> Snapshot:
    """The struct gets a METHOD that ends with `statements`. `path` is its file, if known."""
    return {
        p: _with_method(text, struct, statements)
        if text and (path == p or path not in files)
        else text
        for p, text in files.items()
    }


def _with_method(text: str, struct: tuple[str, ...], statements: str) -> str:
    if struct[-1] not in text:
        return text
    declared = Declarations(text)
    for scope in declared.scopes:
        if scope.path == struct and scope.initialised:
            copies = " ".join(f"{declared.text(*span)};" for span in scope.initialised)
            method = f" {scope.visibility} static void {METHOD}() {{ {copies} {statements} }}"
            after = declared.outline.tokens[scope.initialised[-1][1]].end
            return text[:after] + method + text[after:]
    return text
