"""The `///` comments that describe declarations."""

import functools
import re
import textwrap

from .tokens import Token, line_of, tokenize

# Lines of `///` with no empty line after them. Four slashes make a banner, not a description.
_ABOVE = re.compile(r"(?:^[ \t]*///(?![/<]).*\n)+(?![ \t]*\n)(?![ \t]*///)", re.MULTILINE)
_DEPTHS = {")": 1, "]": 1, ">": 1, "(": -1, "[": -1, "<": -1}  # when read backwards
_BESIDE = re.compile(r"///<(.*)")


def description(text: str, name: str, line: int) -> str:
    """Of `name`, declared on this line: above it and its attributes, or after it as `///<`."""
    if "///" not in text:
        return ""
    tokens, places = _names(text)
    if (at := places.get((name, line))) is None:
        return ""
    first, depth = at, 0
    while first and (before := tokens[first - 1]).kind != "directive":
        depth += _DEPTHS.get(before.text, 0)
        if before.text in (";", "{", "}") or (before.text == "," and not depth):
            break
        first -= 1
    start = tokens[first - 1].end if first else 0
    if blocks := _ABOVE.findall(text, start, tokens[at].end):
        return textwrap.dedent(re.sub(r"(?m)^[ \t]*///", "", blocks[-1])).strip()
    beside = _BESIDE.search(text, tokens[at].end, text.find("\n", tokens[at].end))
    return beside[1].strip() if beside else ""


@functools.lru_cache(maxsize=1)
def _names(text: str) -> tuple[list[Token], dict[tuple[str, int], int]]:
    """The tokens, and where each name first comes on each line."""
    tokens = tokenize(text)
    backwards = reversed(list(enumerate(tokens)))
    return tokens, {(t.text, line_of(text, t.start)): i for i, t in backwards if t.kind == "name"}
