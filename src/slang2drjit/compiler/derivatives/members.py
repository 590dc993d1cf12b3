"""The members of structs that Slang would pass by in silence, with a derivative of zero.

It checks the result of an ordinary call, but not what a constructor makes, what a method or a
setter does to `this`, or what a subscript reads from a view.
"""

import re
from collections.abc import Iterator

from ..sources import Snapshot
from ..tokens import apply_edits
from .outline import Definition, Outline
from .program import DERIVED, Program


def unmarked(program: Program, outline: Outline) -> Iterator[Definition]:
    for member in outline.definitions:
        if member.property or not program.is_unmarked(outline, member):
            continue
        writes_this = "mutating" in member.attributes or (
            not member.name and member.label in ("__init", "set")
        )
        if (writes_this and program.is_real(member.owner)) or (
            not member.name and program.view_used(outline, member)
        ):
            yield member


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
