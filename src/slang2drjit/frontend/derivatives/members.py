"""The members of structs that Slang would pass by in silence, with a derivative of zero.

It checks the result of an ordinary call, but not what a constructor makes, what a method or a
setter does to `this`, or what a subscript reads from a view.
"""

import functools
import re
from collections.abc import Iterator

from ..outline import Definition, Outline
from ..sources import Snapshot
from ..tokens import apply_edits
from .losses import Losses
from .program import DERIVED


def unmarked(losses: Losses, outline: Outline) -> Iterator[Definition]:
    """Operators that change an operand count too."""
    types = losses.program.types
    for member in outline.definitions:
        is_mutating = "mutating" in member.attributes
        if member.property or (member.name and not is_mutating):
            continue
        if not losses.program.is_unmarked(member):
            continue
        parameters = losses.places(outline, member).parameters
        real = [p for p in parameters if types.may_be_real(p.type) and "no_diff" not in p.words]
        if member.label == "__init":
            loses = bool(real) and types.is_real(member.owner)
        elif is_mutating or member.label == "set":
            loses = losses.touches_own_reals(outline, member)
        else:
            loses = any("inout" in p.words for p in real)
        if loses or (not member.name and losses.view_used(outline, member)):
            yield member


@functools.lru_cache(maxsize=64)  # each build shows Slang the same files again
def without_property_marks(text: str) -> str:
    """Slang crashes on a `[Differentiable]` accessor of a property, even one that is never used."""
    if "property" not in text or "Differentiable" not in text:
        return text
    outline = Outline(text)
    accessors = (d for d in outline.definitions if d.property)
    heads = (outline.tokens[i] for d in accessors for i in range(d.start, d.name_index))
    marks = (token for token in heads if token.text in DERIVED)
    return apply_edits(text, [(mark.start, mark.end, "ForceInline") for mark in marks])


def explain_properties(messages: str, files: Snapshot) -> str:
    """Slang's advice for a lost derivative is to mark the callee, which a property cannot be."""
    if "E41022" not in messages:
        return messages
    outlines = (Outline(text) for text in files.values() if text and "property" in text)
    names = {d.property for outline in outlines for d in outline.definitions}
    return messages + "".join(
        f"\nThis Slang cannot differentiate a property. Make '{name}' a [Differentiable] method."
        for name in sorted(names.intersection(re.findall(r"\w+", messages)))
    )
