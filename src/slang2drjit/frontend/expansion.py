"""Carry out a module's macros and conditions, so that its source says what Slang compiles.

Slang's preprocessor does the work, but its output has no files or lines. So it is shown a copy with
a marker on each line, and what follows each marker is put back in that line's place.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..model.errors import CompileError
from .sources import Snapshot, Unit, disguise
from .tokens import Edit, Token, apply_edits, line_of, tokenize

Preprocess = Callable[[str, Snapshot], str]  # Slang's output for one of these files

PREPARED = "\n// s2d: prepared\n"  # in a file that has been through `prepare`
EXPANDED = f"{PREPARED}// s2d: expanded\n"  # and in which the defines must not act again
COPY = re.compile(r"~s2d\d+")  # ends the path of a header that was included as other code too

CHANGES_CODE = re.compile(r"#\s*(?:define|if)")
_KEPT = re.compile(r"#\s*(?:line|lang|version|extension|pragma(?!\s+once))")
_INCLUDE = re.compile(r"#\s*include")
_IMPORT = re.compile(r"\b(?:import|__import|__include|implementing) ([^;]*);")
_MARKER = re.compile(r"\bs2d_(enter|at|leave)_(\d+) ")


class _Reading(NamedTuple):
    """What one import or `#include` of a file gave, by the marker that it came after."""

    path: str
    code: dict[int, str]
    included: dict[int, list["_Reading"]]

    def all_code(self) -> str:
        inner = (reading.all_code() for group in self.included.values() for reading in group)
        return " ".join((*self.code.values(), *inner))


def expand(
    unit: Unit, files: Snapshot, prepare: Callable[[str], str], preprocess: Preprocess
) -> Snapshot:
    """The files that differ once expanded. Every line keeps its number."""
    texts = {path: text for path, text in files.items() if text}
    has_macros = unit.macros or any(map(CHANGES_CODE.search, texts.values()))
    if not has_macros or any(EXPANDED in text for text in texts.values()):
        return {}
    texts = {path: prepare(text) for path, text in texts.items()}
    runs = {path: _runs(text) for path, text in texts.items()}
    marked = files | {path: _marked(texts[path], runs[path], n) for n, path in enumerate(texts)}
    pending = _modules(unit.path, [*texts], lambda path: preprocess(path, marked))
    readings = defaultdict(list, {reading.path: [reading] for reading in pending})

    def path_of(reading: _Reading) -> str:
        if reading not in (known := readings[reading.path]):
            known.append(reading)
            pending.append(reading)
        return reading.path + (f"~s2d{n}" if (n := known.index(reading)) else "")

    expanded: Snapshot = {}
    for reading in pending:
        edits = list(_edits(reading, runs[reading.path], path_of))
        if edits or path_of(reading) != reading.path:
            expanded[path_of(reading)] = apply_edits(texts[reading.path], edits) + EXPANDED
    return expanded


def _runs(text: str) -> list[list[Token]]:
    """The tokens from each marker on. One must not part a macro from its `(`, or be pasted."""
    runs: list[list[Token]] = []
    for token in tokenize(text):
        if not runs or "directive" in (token.kind, runs[-1][-1].kind):
            runs.append([])
        elif token.text not in ("(", ")", ",") and runs[-1][-1].text not in ("(", ","):
            runs += [[]] * (line_of(text, token.start) > line_of(text, runs[-1][0].start))
        runs[-1].append(token)
    return runs


def _marked(text: str, runs: list[list[Token]], number: int) -> str:
    firsts = ((n, run[0]) for n, run in enumerate(runs) if run[0].kind != "directive")
    text = apply_edits(text, [(first.start, first.start, f" s2d_at_{n} ") for n, first in firsts])
    return f"s2d_enter_{number}\n#line 1\n{text}\n\ns2d_leave_0{PREPARED}"


def _modules(main: str, paths: list[str], output: Callable[[str], str]) -> list[_Reading]:
    """The main file and those that are imported: each has macros of its own."""
    by_name = defaultdict(list)
    for path in paths:
        if path.endswith(".slang") and path != main:
            by_name[_last_name(os.path.basename(path))].append(path)
    modules = [_read(output(main), paths)]
    for module in modules:
        for imported in _IMPORT.findall(module.all_code()):
            for path in by_name.pop(_last_name(imported), ()):
                with suppress(CompileError):  # a header with the name of a module
                    modules.append(_read(output(path), paths))
    return modules


def _last_name(name: str) -> str:
    """The same for `a.b_c`, `"a/b-c"` and `b-c.slang`."""
    return "".join(re.findall(r"\w+", name.replace(".slang", "").replace("-", "_"))[-1:])


def _read(output: str, paths: list[str]) -> _Reading:
    strings = (token for token in tokenize(output * ('"' in output)) if token.kind == "string")
    output = apply_edits(output, [(s.start, s.end, _MARKER.sub("", s.text)) for s in strings])
    pieces, stack = _MARKER.split(output)[1:], [_Reading("", {}, {})]
    for kind, number, code in zip(pieces[::3], map(int, pieces[1::3]), pieces[2::3], strict=True):
        reading = stack[-1]
        last = next(reversed(reading.code), -1)
        if kind == "at":
            last = max(last, number)  # a macro may move or repeat a marker
            reading.code[last] = reading.code.get(last, "") + code
        elif kind == "enter":
            stack.append(_Reading(paths[number], {}, {}))
        elif stack.pop().code or reading.included or len(stack) == 1:
            stack[-1].included.setdefault(next(reversed(stack[-1].code), -1), []).append(reading)
    return stack[0].included[-1][0]


def _edits(
    reading: _Reading, runs: list[list[Token]], path_of: Callable[[_Reading], str]
) -> Iterator[Edit]:
    """Between two pieces of code, any `#include` will do for a file that came there."""
    waiting = list(reading.included.get(-1, ()))
    for n, run in enumerate(runs):
        first, code = run[0], reading.code.get(n, "")
        if n in reading.code:
            if waiting:
                break
            waiting = list(reading.included.get(n, ()))
        elif waiting and _INCLUDE.match(first.text):
            code = f'#include "{disguise(path_of(waiting.pop(0)))}"'
        if not _KEPT.match(first.text) and [t.text for t in tokenize(code)] != [
            t.text for t in run
        ]:
            yield first.start, run[-1].end, code
    if waiting:
        raise CompileError(
            f"{reading.path}: error: Derivatives cannot be built while {waiting[0].path} is "
            "included within the arguments of a macro. Move that #include out of them."
        )
