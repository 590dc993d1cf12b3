"""Markers stand in a body. So a prototype that has a rule, and no definition, is given one."""

from collections.abc import Collection

from ..declarations import Declarations, Declared
from ..tokens import apply_edits
from . import shells
from .attributes import RULES


def with_bodies(declared: Declarations, defined: Collection[str]) -> Declarations:
    """The body calls the C++ function of that name, which need not exist if only rules run."""
    tokens, edits = declared.outline.tokens, []
    for function in declared.functions:
        is_bare = function.name not in defined and not function.scope.path
        if is_bare and function.has(*RULES) and function.modifiers <= {"public", "__extern_cpp"}:
            start = tokens[declared.outline.after(function.attributes[-1].bracket)].start
            if "_intrinsic" not in declared.outline.text[start : tokens[function.end].end]:
                edits.append((start, tokens[function.end].end, _definition(function)))
    return Declarations(apply_edits(declared.outline.text, edits)) if edits else declared


def _definition(function: Declared) -> str:
    arguments = ", ".join(f"${k}" for k in range(len(function.parameters)))
    body = f'__intrinsic_asm "{function.name}({arguments})";'
    return f"{shells.header(function, function.name, defaults=True)} {{ {body} }}"
