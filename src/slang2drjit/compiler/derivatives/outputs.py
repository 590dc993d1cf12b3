"""Reverse mode keeps only one trip's gradient of a value that a call gave back before a loop.

That is so for `out` and `inout` arguments, and not for results. So each passes through a result.
"""

from collections.abc import Iterator

from ..tokens import Edit
from .outline import Definition, Outline
from .program import Program
from .shields import around, find_owners, owned, statements

_BUILT_IN = {"sincos": {1, 2}}


def shield_outputs(program: Program, outline: Outline, definition: Definition) -> Iterator[Edit]:
    words, tokens = outline.words, outline.tokens
    body = range(definition.body, definition.end)
    loops = [i for i in body if words[i] in ("for", "while") and not _is_unrolled(outline, i)]
    if not loops:
        return
    owners = find_owners(outline, definition)
    for start, end in statements(outline, definition.body + 1, definition.end):
        if start < loops[-1] and (names := owned(owners, given(program, outline, start, end))):
            yield from around(outline, start, end, names, before=False)
    for index in range(definition.body, loops[-1] + 1):
        if words[index] in ("if", "while", "switch") and words[index + 2] != "let":
            closing = outline.after(index + 1) - 1
            for name in owned(owners, given(program, outline, index + 1, closing)):
                yield tokens[index + 1].end, tokens[index + 1].end, "s2d_first("
                yield tokens[closing].start, tokens[closing].start, f", {name} = s2d_same({name}))"


def _is_unrolled(outline: Outline, index: int) -> bool:
    return "ForceUnroll" in outline.words[index - 5 : index] and outline.words[index - 1] == "]"


def given(program: Program, outline: Outline, start: int, end: int) -> Iterator[str]:
    """The first name of each place that a call in this span gives a value."""
    words = outline.words
    for index in range(start, end):
        places = set(_BUILT_IN.get(words[index], ()))
        callees = program.by_name.get(words[index], [])
        if not (places or callees) or not (bracket := outline.call_bracket(index)):
            continue
        for owner, callee in callees:
            parameters = enumerate(owner.parameters(callee))
            places |= {k for k, parameter in parameters if {"out", "inout"} & set(parameter)}
        arguments = outline.items(bracket + 1, outline.after(bracket) - 1)
        yield from (argument[0] for k, argument in enumerate(arguments) if k in places)
        if any("mutating" in callee.attributes for _, callee in callees):
            yield _receiver(outline, start, index)


def _receiver(outline: Outline, start: int, method: int) -> str:
    """The `a` of `a.b[i].method`. Without one, it is the method's name, which stands for `this`."""
    words = outline.words
    for index in range(start, method):
        if outline.tokens[index].kind == "name" and outline.after_place(index) == method + 1:
            return words[index]
    return words[method]
