"""Carry out a module's macros and conditions, so that its source says what Slang compiles.

Slang's preprocessor does the work, but its output has no files or lines. So it is shown a copy with
a marker on each line, and what follows each marker is put back in that line's place.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..errors import CompileError
from .sources import Snapshot, Unit
from .tokens import Token, apply_edits, line_of, match_brackets, tokenize

Preprocess = Callable[[str, Snapshot], str]  # Slang's output for one of these files

PREPARED = "\n// s2d: prepared\n"  # in a file that has been through `prepare`

_CHANGES_CODE = re.compile(r"#\s*(?:define|if)")
_DEFINE = re.compile(r"(?:#\s*define\s+|(?<!\S)-D ?)(\w+)")
_KEPT = re.compile(r"#\s*(?:include|undef|line|pragma|lang|version|extension)")
_IMPORT = re.compile(r"\b(?:import|__import|__include|implementing) ([^;]*);")
_MARKER = re.compile(r"(?<!\S)s2d_(enter|at|leave)_(\d+)(?!\S)")


@dataclass
class _Reading:
    """What one import or `#include` of a file gave."""

    path: str
    runs: dict[int, str] = field(default_factory=dict)  # the code after each marker, included too
    included: dict[int, "_Reading"] = field(default_factory=dict)

    @property
    def code(self) -> str:
        return " ".join(filter(None, self.runs.values()))


def expand(
    unit: Unit, files: Snapshot, prepare: Callable[[str], str], preprocess: Preprocess
) -> Snapshot:
    """The files that differ once expanded. Every line keeps its number."""
    texts = {path: text for path, text in files.items() if text}
    macros = {*_DEFINE.findall(" ".join(unit.slang_flags)), *dict(unit.defines)}
    if not macros and not any(map(_CHANGES_CODE.search, texts.values())):
        return {}
    texts = {path: prepare(text) for path, text in texts.items()}
    macros.update(name for text in texts.values() for name in _DEFINE.findall(text))
    runs = {path: _runs(text, macros) for path, text in texts.items()}
    marked = files | {path: _marked(texts[path], runs[path], n) for n, path in enumerate(texts)}
    pending = _modules(unit.path, [*texts], lambda path: preprocess(path, marked))
    first = {reading.path: reading for reading in pending}  # a file has room for only one

    def replacement(reading: _Reading, n: int, run: list[Token]) -> str | None:
        code = reading.runs.get(n)
        if code is None:
            return ""
        if run[0].kind != "directive":
            is_same = [token.text for token in tokenize(code)] == [token.text for token in run]
            return None if is_same else code
        if inner := reading.included.get(n):
            if inner.code and inner.path not in first:
                pending.append(first.setdefault(inner.path, inner))
            return None if first.get(inner.path) == inner else inner.code
        return "" if not code and "include" in run[0].text.split('"')[0] else None

    expanded: Snapshot = {}
    for reading in pending:
        changes = ((run, replacement(reading, n, run)) for n, run in enumerate(runs[reading.path]))
        if edits := [(run[0].start, run[-1].end, new) for run, new in changes if new is not None]:
            expanded[reading.path] = apply_edits(texts[reading.path], edits) + PREPARED
    return expanded


def _runs(text: str, macros: set[str]) -> list[list[Token]]:
    """The tokens of each line. A macro keeps its arguments, which a marker would spoil."""
    tokens = tokenize(text)
    partners, index = match_brackets(tokens), 0
    lines: dict[int, list[Token]] = defaultdict(list)
    while index < len(tokens):
        first, end = tokens[index], index + 1
        while first.text in macros and end in partners and tokens[end].text == "(":
            end = partners[end] + 1
        lines[line_of(text, first.start)] += tokens[index:end]
        index = end
    return list(lines.values())


def _marked(text: str, runs: list[list[Token]], number: int) -> str:
    edits = []
    for n, (first, *_) in enumerate(runs):
        if first.kind != "directive":
            edits.append((first.start, first.start, f" s2d_at_{n} "))
        elif _KEPT.match(first.text):  # it must begin its line, and `__LINE__` must not change
            marker = f"s2d_at_{n}\n#line {line_of(text, first.start)}\n"
            edits.append((first.start, first.start, marker))
    return f"s2d_enter_{number}\n#line 1\n{apply_edits(text, edits)}\n\ns2d_leave_0{PREPARED}"


def _modules(main: str, paths: list[str], output: Callable[[str], str]) -> list[_Reading]:
    """The main file and those that are imported: each has macros of its own."""
    by_name = defaultdict(list)
    for path in paths:
        if path.endswith(".slang") and path != main:
            by_name[_last_name(os.path.basename(path))].append(path)
    modules = [_read(output(main), paths)]
    for module in modules:
        for imported in _IMPORT.findall(module.code):
            for path in by_name.pop(_last_name(imported), ()):
                with suppress(CompileError):  # a header whose name is only like a module's
                    modules.append(_read(output(path), paths))
    return modules


def _last_name(name: str) -> str:
    """The same for `a.b_c`, `"a/b-c"` and `b-c.slang`."""
    return "".join(re.findall(r"[^\W_]+", name.replace(".slang", ""))[-1:])


def _read(output: str, paths: list[str]) -> _Reading:
    pieces, stack = _MARKER.split(output)[1:], [_Reading("")]
    for kind, number, code in zip(pieces[::3], map(int, pieces[1::3]), pieces[2::3], strict=True):
        if kind == "leave":
            code = stack.pop().code + code
        reading = stack[-1]
        run = next(reversed(reading.runs), -1)
        if kind == "enter":
            stack.append(reading.included.setdefault(run, _Reading(paths[number])))
        else:
            run = max(run, number) if kind == "at" else run  # a macro may move or repeat a marker
            reading.runs[run] = f"{reading.runs.get(run, '')} {code}".strip()
    return stack[0].included[-1]
