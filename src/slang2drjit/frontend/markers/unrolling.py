"""Build time grows with the square of unrolled code, so long loops and large nests stay loops."""

import re
from collections.abc import Iterator

from ..outline import Outline
from ..tokens import Edit

LONGEST = 128  # iterations. For 200 sines NVRTC takes 15 s, and for 2,000 Slang takes 45 s
_LARGEST_NEST = 12_000  # tokens, once unrolled: about a hundred interpolated loads
_LONG_BODY = 100  # tokens. A shorter one, as of a matrix product, gains too much from unrolling
_COUNTED = re.compile(
    r"for \( (?:\w+ )?(\w+) = (\w+) ; \1 <=? (\w+) ; (?:\1 \+\+|\+\+ \1|\1 \+= 1) \)"
)
_CONSTANT = re.compile(r"\bconst \w+ (\w+) = (\d+)[uU]? ;")


def long_loops(outline: Outline) -> Iterator[Edit]:
    """`[unroll]` and `[loop]` go to the C++ compiler. Only Slang's checks can need the counter."""
    words = outline.words
    if "ForceUnroll" not in words or "constexpr" in words or "static_assert" in words:
        return
    constants: dict[str, str] = dict(_CONSTANT.findall(" ".join(words)))
    counts = {}  # by the index of the attribute's name
    bodies = {}
    for index, word in enumerate(words):
        if word != "ForceUnroll" or words[index + 1] != "]":
            continue
        loop = index + 2
        while words[loop] == "[":
            loop = outline.after(loop)
        body = outline.after(loop + 1)
        if found := _COUNTED.fullmatch(" ".join(words[loop:body])):
            first, last = (constants.get(x, str(x)).rstrip("uU") for x in found.group(2, 3))
            if first.isdecimal() and last.isdecimal():
                counts[index], bodies[index] = int(last) - int(first), _statement(outline, body)
    growth: dict[int, int] = {}  # the tokens that unrolling each loop adds
    for index in reversed(counts):
        inner = sum(growth.get(place, 0) for place in bodies[index])
        added = (counts[index] - 1) * (len(bodies[index]) + inner)
        is_heavy = inner and counts[index] > 4 and len(bodies[index]) > _LONG_BODY
        if counts[index] > LONGEST or (is_heavy and added > _LARGEST_NEST):
            token, attribute = outline.tokens[index], "loop" if is_heavy else "unroll"
            yield token.start, token.end, attribute.ljust(len(token.text))
        else:
            growth[index] = added


def _statement(outline: Outline, start: int) -> range:
    """Up to the end of its first block, or its first semicolon."""
    words, end = outline.words, start
    while end < len(words) and words[end] not in ("{", ";", "}"):
        end = outline.after(end) if words[end] in ("(", "[") else end + 1
    return range(start, outline.after(end) if words[end : end + 1] == ["{"] else end)
