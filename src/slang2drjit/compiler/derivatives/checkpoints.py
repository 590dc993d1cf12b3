"""Mend generated CUDA that keeps the values of nested loops out of bounds.

Slang declares such an array with the outermost loop first, and indexes it with the innermost loop
first. Unless all the loops have one bound, it overruns. So the subscripts are put in reverse.
"""

import re
from collections import defaultdict

from ..tokens import Edit, apply_edits
from .outline import Outline

_NESTED_STORE = re.compile(r"(\w+)((?:\[_pc_\d+\]){2,})")


def order_subscripts(code: str) -> str:
    depths = {name: subscripts.count("[") for name, subscripts in _NESTED_STORE.findall(code)}
    if not depths:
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
