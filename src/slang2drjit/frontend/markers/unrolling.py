"""Slang's time to unroll a loop grows with the square of its length, so a long one stays a loop."""

import re
from collections.abc import Iterator

from ..outline import Outline
from ..tokens import Edit

LONGEST = 256  # iterations. Slang takes half a second for these, and 45 s for 2,000
_COUNTED = re.compile(
    r"for \( (?:\w+ )?(\w+) = (\w+) ; \1 <=? (\w+) ; (?:\1 \+\+|\+\+ \1|\1 \+= 1) \)"
)
_CONSTANT = re.compile(r"\bconst \w+ (\w+) = (\d+)[uU]? ;")


def long_loops(outline: Outline) -> Iterator[Edit]:
    """`[unroll]` leaves it to the C++ compiler. Only Slang's own checks can need the counter."""
    words = outline.words
    if "ForceUnroll" not in words or "constexpr" in words or "static_assert" in words:
        return
    constants: dict[str, str] = dict(_CONSTANT.findall(" ".join(words)))
    for index, token in enumerate(outline.tokens):
        if token.text != "ForceUnroll" or words[index + 1] != "]":
            continue
        loop = index + 2
        while words[loop] == "[":
            loop = outline.after(loop)
        if found := _COUNTED.fullmatch(" ".join(words[loop : outline.after(loop + 1)])):
            first, last = (constants.get(x, str(x)).rstrip("uU") for x in found.group(2, 3))
            if first.isdecimal() and last.isdecimal() and int(last) - int(first) > LONGEST:
                yield token.start, token.end, "unroll".ljust(len(token.text))
