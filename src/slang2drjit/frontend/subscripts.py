"""Read an index before the rest of its statement changes it.

In `a[top] + 10 * top--`, where `top` is in memory, Slang's CUDA reads the element after the store.
"""

from collections import defaultdict
from collections.abc import Iterator

from .outline import Outline
from .tokens import Edit

_ASSIGNMENTS = {"=", "<<=", *(f"{operator}=" for operator in "+-*/%&|^")}


def early_indices(outline: Outline) -> Iterator[Edit]:
    words, tokens = outline.words, outline.tokens
    subscripts: dict[str, list[int]] = defaultdict(list)  # of this statement, by a name in them
    found: set[int] = set()
    for index, word in enumerate(words):
        if word in (";", "{", "}"):
            subscripts.clear()
        elif (start := outline.opener(index)) != index:
            is_subscript = tokens[start - 1].kind == "name" or words[start - 1] == "]"
            if is_subscript and len(outline.arguments(start)) == 1:
                for k in range(start, index):
                    subscripts[words[k]] += [start] * (tokens[k].kind == "name")
        elif subscripts and (name := _changed(outline, index)):
            place = outline.place_start(name)
            found.update(x for x in subscripts[words[name]] if outline.after(x) <= place)
    for start in found:
        first, last = tokens[start].end, tokens[outline.partners[start]].start
        yield from ((first, first, "s2d_now("), (last, last, ")"))


def _changed(outline: Outline, index: int) -> int:
    """The last name of what the operator at `index` writes to, or 0."""
    words = outline.words
    is_step = words[index] in ("++", "--")
    if is_step and outline.tokens[index + 1].kind == "name":
        while words[index + 2 : index + 3] == ["."]:
            index += 2
        return index + 1
    if words[index - 1 : index + 1] == [">", ">="]:
        return index - 2
    return index - 1 if is_step or words[index] in _ASSIGNMENTS else 0
