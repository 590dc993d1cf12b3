"""What macros say about derivatives. One may have several definitions, under `#if`."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from .outline import MARKS, Definition, Outline

_DEFINITION = re.compile(r"#\s*define\s+(\w+)(?:\([^)\n]*\))?((?:\\\n|.)*)")


class Generated(NamedTuple):
    """The names in the macros that a function uses."""

    waived: Counter[str]  # how often each has a `no_diff` of its own
    exposed: set[str]  # those that somewhere have none, and are under none


class Macros:
    def __init__(self, outlines: Iterable[Outline], defines: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, list[str]] = defaultdict(list)
        found = (macro for outline in outlines for macro in _DEFINITION.findall(outline.text))
        for name, value in (*defines, *found):
            self._values[name].append(value.replace("\\\n", " "))

    def gives_mark(self, word: str) -> bool:
        return any(map(MARKS.search, self._values.get(word, ())))

    def generated(self, outline: Outline, caller: Definition) -> Generated:
        found, meant = Generated(Counter(), set()), outline.waived(caller.body, caller.end)
        for index in range(caller.body, caller.end):
            # A `no_diff` on a macro applies only to the first operand that it expands to.
            before = "no_diff " * (outline.words[index - 1] == "no_diff")
            if before or index not in meant:
                for value in self._values.get(outline.words[index], ()):
                    waived, exposed = _names(before + value)
                    found.waived.update(waived)
                    found.exposed.update(exposed)
        pending = list(found.exposed)
        while pending:
            for value in self._values.get(pending.pop(), ()):
                pending += (new := _names(value).exposed - found.exposed)
                found.exposed.update(new)
        return found


@functools.lru_cache(maxsize=1024)
def _names(code: str) -> Generated:
    outline = Outline(f"; {code}")  # since it may begin with a `.`
    names = [index for index, token in enumerate(outline.tokens) if token.kind == "name"]
    waived = {index for index in names if "no_diff" in code and outline.is_no_diff(index)}
    return Generated(
        Counter(outline.words[index] for index in waived),
        {outline.words[index] for index in names if index not in waived},
    )
