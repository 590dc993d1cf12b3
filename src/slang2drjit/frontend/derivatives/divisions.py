"""Reverse mode has zeros for the values of paths not taken, and Slang refuses to divide by them.

It does not look into a call, so each division that it objects to becomes one.
"""

import re
from collections.abc import Iterator

from ..outline import Outline
from ..tokens import Edit, apply_edits

_ALARM = re.compile(r"^(.*):(\d+):(\d+): error\[E30002\]", re.M)
_CALLS = {"/": "s2d_quotient", "%": "s2d_remainder"}
_JOINS = {".", "::", "*", "/", "%", "~", "!"}


def hide_divisions(files: dict[str, str], errors: str) -> dict[str, str]:
    """Returns the files that changed."""
    alarms = {(path, int(line), int(column)) for path, line, column in _ALARM.findall(errors)}
    changed = {}
    for path in {path for path, _, _ in alarms} & files.keys():
        text, outline = files[path], Outline(files[path])
        edits: list[Edit] = []
        for index, token in enumerate(outline.tokens):
            if token.text in _CALLS:
                column = token.start - text.rfind("\n", 0, token.start)
                if (path, outline.line(index), column) in alarms:
                    edits += _as_call(outline, index)
        changed[path] = apply_edits(text, edits)
    return changed


def _as_call(outline: Outline, index: int) -> Iterator[Edit]:
    words, tokens = outline.words, outline.tokens
    openers = {closing: opening for opening, closing in outline.partners.items()}
    start = index

    def ends_operand(at: int) -> bool:
        is_word = tokens[at].kind in ("name", "number") and words[at] != "return"
        return is_word or words[at] in (")", "]")

    while (
        ends_operand(start - 1)
        or words[start - 1] in _JOINS
        or (words[start - 1] in ("+", "-") and not ends_operand(start - 2))
    ):
        start = openers.get(start - 1, start - 1)
    end = outline.after(index + 1)
    while words[end] in ("(", "[", ".", "::"):
        end = outline.after(end) + (words[end] in (".", "::"))
    yield tokens[start].start, tokens[start].start, f"{_CALLS[words[index]]}("
    yield tokens[index].start, tokens[index].end, ","
    yield tokens[end - 1].end, tokens[end - 1].end, ")"
