"""Take the derivative attributes away, so that Slang checks and changes nothing for them."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence

from ..declarations import Attribute, Declared, declarations_of
from ..outline import Outline
from ..tokens import Edit, apply_edits
from . import shells, statements, unrolling
from .copies import with_copied_arguments

RULES = {"ForwardDerivative": shells.FORWARD_RULE, "BackwardDerivative": shells.BACKWARD_RULE}
GIVERS = {f"{name}Of": rule for name, rule in RULES.items()}
MARKS = {"Differentiable", "ForwardDifferentiable", "BackwardDifferentiable"}
MARKS |= {*RULES, "TreatAsDifferentiable", "PrimalSubstitute"}
DROPPED = {*MARKS, *GIVERS, "PrimalSubstituteOf", "HasTrivialForwardDerivative"}
DROPPED |= {"PreferRecompute", "PreferCheckpoint", "MaybeDifferentiable"}

_HAS_MARK = re.compile(r"Differentiable\s*[\],(]|no_diff|wardDerivative|Prefer|Substitute")
# Slang's own interfaces ask for these to be differentiable.
_REQUIRED = {"dzero", "dadd", "dmul", "add", "sub", "mul", "div", "mod", "neg", "scale", "toFloat"}
_REQUIRED |= {"__init", "get", "set", "operator()"}


@functools.lru_cache(maxsize=64)  # each build shows Slang the same files again
def without_marks(text: str) -> str:
    """For code that nothing differentiates. An attribute must not change a value, as some do."""
    if not _HAS_MARK.search(text) and "ForceUnroll" not in text:
        return text
    declared = with_copied_arguments(declarations_of(text))
    outline = declared.outline
    edits = [*statements.without_no_diff(outline), *unrolling.long_loops(outline)]
    names = {scope.path[-1] for scope in declared.scopes if scope.path}
    for function in declared.functions:
        edits += attribute_edits(outline, function, DROPPED, names)
    return apply_edits(outline.text, edits)


def attribute_edits(
    outline: Outline,
    function: Declared,
    dropped: Collection[str],
    interfaces: Collection[str],
    added: Sequence[Attribute] = (),
) -> Iterator[Edit]:
    """`interfaces` are those whose requirements lose their attributes too."""
    is_foreign = any(base not in (*interfaces, "IDifferentiable") for base in function.scope.bases)
    is_required = function.scope.is_type and (function.name in _REQUIRED or is_foreign)
    mark = "S2DMarked" * bool(function.is_plain and function.body)  # for reflection
    if is_required and function.scope.keyword != "interface" and not function.in_property:
        mark = "TreatAsDifferentiable"
    new = [mark] * bool(mark and function.has(*MARKS)) + [attribute.text for attribute in added]
    for bracket in dict.fromkeys(attribute.bracket for attribute in function.attributes):
        attributes = [x for x in function.attributes if x.bracket == bracket]
        if any(x.name in dropped for x in attributes):
            kept, new = [x.text for x in attributes if x.name not in dropped] + new, []
            start = outline.tokens[bracket].start
            end = outline.tokens[outline.after(bracket) - 1].end
            text = f"[{', '.join(kept)}]" * bool(kept)
            yield start, end, text if "\n" in outline.text[start:end] else text.ljust(end - start)
