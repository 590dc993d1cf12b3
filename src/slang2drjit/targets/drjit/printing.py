"""Turn a call of `printf` into the arguments of `dr.print`."""

import ast
import re
from collections.abc import Sequence

from ...ir.nodes import SCALARS, Value
from .limits import Refusal

_ARGUMENT = re.compile(r'"(?:\\.|[^"\\])*"|@\d+@')
_FIELD = re.compile(r"%%|%[-+ #0]*[\d*]*(?:\.[\d*]*)?[hlz]*[a-zA-Z]|[{}]")


def as_drjit_format(call: str, args: Sequence[Value]) -> tuple[str, list[Value]]:
    """`dr.print` shows all lanes at once, and has no widths or precisions."""
    first, *rest = _ARGUMENT.findall(call)
    if first[0] == "@" or not SCALARS.issuperset(x.type for x in args):
        raise Refusal("its printf must have a literal format, and print only numbers and literals")
    shown: list[Value] = []

    def field(found: re.Match[str]) -> str:
        if found[0] in ("%%", "{", "}"):
            return found[0].replace("%%", "%").replace("{", "{{").replace("}", "}}")
        del rest[: found[0].count("*")]  # a width or precision
        if not rest:
            return found[0]
        if (argument := rest.pop(0))[0] == '"':
            return _text(argument).replace("{", "{{").replace("}", "}}")
        shown.append(args[int(argument[1:-1])])
        return "{}"

    return _FIELD.sub(field, _text(first)), shown


def _text(literal: str) -> str:
    return ast.literal_eval(f"b{literal.replace('@@', '@')}").decode(errors="replace")
