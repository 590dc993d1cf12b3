"""Slang merges a setter into its caller. So one that markers describe becomes a method."""

from collections.abc import Iterator

from ..declarations import Declarations, Declared
from ..tokens import Edit, apply_edits
from . import shells
from .attributes import RULES

_DESCRIBED = (*RULES, "TreatAsDifferentiable", "PrimalSubstitute", "NoDiffThis")


def as_methods(declared: Declarations) -> Declarations:
    edits = [
        edit
        for function in declared.functions
        if function.is_setter and function.body
        if function.has(*_DESCRIBED) or any(p.no_diff for p in function.parameters)
        for edit in _moved(declared, function)
    ]
    return Declarations(apply_edits(declared.outline.text, edits)) if edits else declared


def _moved(declared: Declarations, setter: Declared) -> Iterator[Edit]:
    outline, name = declared.outline, f"set_s2dsetter{setter.body}"
    tokens, moved = outline.tokens, [x for x in setter.attributes if x.name in _DESCRIBED[:-1]]
    for bracket in dict.fromkeys(x.bracket for x in setter.attributes):
        kept = (x for x in setter.attributes if x.bracket == bracket and x.name == "nonmutating")
        text = "".join(f"[{x.text}]" for x in kept)
        yield tokens[bracket].start, tokens[outline.after(bracket) - 1].end, text
    yield tokens[setter.body].start, tokens[setter.end].end, f"{{ {shells.call(setter, name)}; }}"
    attributes = "".join(f"[{x.text}] " for x in moved)
    body, end = outline.one_line(setter.body, setter.end + 1), tokens[setter.after].end
    yield end, end, f" {attributes}{shells.header(setter, name)} {body}"
