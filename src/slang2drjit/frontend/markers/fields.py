"""What the source says of the fields of structs, and of global variables.

Slang changes names as it writes CUDA, so that two can become one. A field that has `no_diff` or a
[DerivativeMember] is therefore given a name there that says so. A `static` cannot be given one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ...model.errors import GradientError
from ...model.signature import Location
from ..declarations import Declarations, declarators
from ..expansion import COPY
from ..outline import Outline, declared_name
from ..tokens import Edit, apply_edits

_NO_DIFF, _MEMBER = "s2d_no_diff", "s2d_member"


def with_fields_named(declared: Declarations) -> Declarations:
    edits = [*_names(declared)]
    return Declarations(apply_edits(declared.outline.text, edits)) if edits else declared


def _names(declared: Declarations) -> Iterator[Edit]:
    tokens, words = declared.outline.tokens, declared.words
    for field in declared.marked_fields:
        commas = [k for k in field.tokens if words[k] == ","]
        prefix = ""
        if commas:  # a modifier would be shared, so `a, b` becomes two declarations
            first = [k for k in field.tokens if k < commas[0]]
            name = declared_name(next(declarators([words[k] for k in first])))
            own = [k for k in first if words[k] == name]
            prefix = declared.text(field.start, own[0])
        for k in (field.tokens[0], *commas):
            new = (
                f"{_NO_DIFF}{k}" if field.no_diff else f"{_MEMBER}{k}_{plain_name(field.member)}_0"
            )
            mark = f'__target_intrinsic(cuda, "{new}") '
            if k in commas:
                yield tokens[k].start, tokens[k].end, f"; {mark}{prefix} "
            else:
                yield tokens[field.start].start, tokens[field.start].start, mark


def parameter_field(name: str, no_diff: bool) -> str:
    """For a shader parameter among the `static` variables, none of which it can be taken for."""
    return f"{_NO_DIFF if no_diff else 's2d_parameter'}_{name}"


def is_no_diff(field: str) -> bool:
    """`field` is a name in generated code."""
    return field.startswith(_NO_DIFF)


def derivative_member(field: str) -> str:
    """The name of its counterpart in the struct's `Differential`, but for the number at its end."""
    return re.sub(rf"^{_MEMBER}\d+_", "", field)


class Fields:
    """The globals, by their names in generated code: without scopes, and some underscores."""

    def __init__(self, files: Mapping[str, Declarations]) -> None:
        # For each name: where, and whether with no_diff.
        self._globals: dict[str, dict[bool, Location]] = defaultdict(dict)
        for path, declared in files.items():
            for name, no_diff, line in _globals(declared.outline):
                self._globals[plain_name(name)][no_diff] = Location(COPY.sub("", path), line)

    def is_no_diff_global(self, name: str) -> bool:
        return True in self._globals.get(plain_name(name), ())

    def check_global(self, name: str) -> None:
        if len(found := self._globals.get(plain_name(name), {})) > 1:
            raise GradientError(
                f"{found[True]}: the no_diff variable '{name}' cannot be told from the one of that "
                f"name at {found[False]}. Rename either."
            )


def _globals(outline: Outline) -> Iterator[tuple[str, bool, int]]:
    """Each `static` or `groupshared` variable, whether it has `no_diff`, and its line."""
    words = outline.words
    for index in (k for k, word in enumerate(words) if word in ("static", "groupshared")):
        while index and outline.tokens[index - 1].kind == "name":  # other modifiers
            index -= 1
        items = list(declarators([words[k] for k in outline.statement(index)]))
        if not {"(", "const", "property"} & set(items[0]):
            for item in items:
                yield declared_name(item), "no_diff" in items[0], outline.line(index)


def plain_name(name: str) -> str:
    """Slang drops an underscore at the end of a name, and one of two in a row. It writes what is
    not ASCII by its bytes."""
    name = "".join(chr(byte) if byte < 128 else f"x{byte:02X}" for byte in name.encode())
    return re.sub("_+", "_", name).rstrip("_")
