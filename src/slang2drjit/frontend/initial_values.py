"""Make the initial values of a struct's fields visible, which Slang's reflection does not.

A default constructor would not do: a struct that holds a view has none, and its own `__init` may
overwrite them. So the declarations are copied into a static method, as local variables.
"""

from .declarations import Declarations

METHOD = "s2d_initial_values"


def with_initial_values(text: str, struct: tuple[str, ...], statements: str) -> str:
    """If `text` declares the struct, it gets a METHOD that ends with `statements`."""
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
