"""Mend generated CUDA that keeps the values of nested loops out of bounds.

Slang declares such an array with the outermost loop first, and indexes it with the innermost loop
first. Unless all the loops have one bound, it overruns. So the subscripts are put in reverse.
"""

import re
from collections import defaultdict

from ..outline import Outline
from ..tokens import Edit, apply_edits

_NESTED_STORE = re.compile(r"(\w+)((?:\[_pc_\d+\]){2,})")
_MEMBER_STORE = re.compile(r"[>.](\w+)((?:\[[\w()]+\]){2,}) = ")
_CONTEXT = re.compile(r"^struct s_minCtx_\w+\n\{\n((?s:.*?))^\};", re.M)
_NESTED_MEMBER = re.compile(r"FixedArray<FixedArray<.* (\w+);")


def _depths(code: str) -> dict[str, int]:
    """The arrays of nested loops, and how many loops each has."""
    depths = {name: subscripts.count("[") for name, subscripts in _NESTED_STORE.findall(code)}
    # A counter may share the variable, and so the name, of another integer. But in a context, a
    # value is always stored whole, with one subscript for each loop.
    members = {name for body in _CONTEXT.findall(code) for name in _NESTED_MEMBER.findall(body)}
    for name, subscripts in _MEMBER_STORE.findall(code) if members else ():
        if name in members:
            depths[name] = subscripts.count("[")
    return depths


def order_subscripts(code: str) -> str:
    if not (depths := _depths(code)):
        return code
    outline = Outline(code)
    words, tokens = outline.words, outline.tokens
    uses: dict[str, list[list[int]]] = defaultdict(list)  # the opening brackets of each
    for index, word in enumerate(words):
        if word not in depths or words[index + 1] == "=" or _is_declared(words, index):
            continue
        brackets: list[int] = []
        following = index + 1
        while words[following] == "[" and len(brackets) < depths[word]:
            brackets.append(following)
            following = outline.after(following)
        uses[word].append(brackets)
    # One whose rows are copied elsewhere keeps its order, and an overrun of it is reported.
    whole = [name for name in uses if all(len(use) == depths[name] for use in uses[name])]
    closing = {b: tokens[outline.partners[b]] for name in whole for use in uses[name] for b in use}
    mirror = {a: b for n in whole for use in uses[n] for a, b in zip(use, use[::-1], strict=True)}

    def edits(start: int, end: int) -> list[Edit]:
        """A subscript may itself read such an array: the number of trips of an inner loop."""
        found = []
        while start < end:
            if start in mirror:
                found.append((tokens[start].start, closing[start].end, subscript(mirror[start])))
            start = outline.after(start) if start in mirror else start + 1
        return found

    def subscript(opening: int) -> str:
        offset = tokens[opening].start
        inner = edits(opening + 1, outline.partners[opening])
        text = code[offset : closing[opening].end]
        return apply_edits(text, [(a - offset, b - offset, new) for a, b, new in inner])

    return apply_edits(code, edits(0, len(words)))


def _is_declared(words: list[str], index: int) -> bool:
    return words[index - 1] == ">" and words[index - 2] != "-" and words[index + 1] == ";"
