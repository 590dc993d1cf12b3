"""Refuse source that would keep Slang busy for hours, which has few limits of its own."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from ..model.errors import CompileError
from ..model.limits import MAX_EXPANSION, MAX_FILES, MAX_NESTING
from .sources import Unit
from .tokens import line_of, tokenize

_DIRECTIVE = re.compile(r"#[ \t]*(\w*)(.*)", re.DOTALL)
_IMPORTS = ("import", "__import", "__include")
_WORD = re.compile(r"\w+|\S")


class _Node(NamedTuple):
    """A file or a macro. `uses` says how often it pastes in each other: for an import, 0 times."""

    place: str
    size: int
    uses: Mapping[str, int]


def check_nesting(unit: Unit) -> None:
    """Follow includes and imports without a preprocessor, so on both sides of each `#if`."""
    files: dict[str, _Node] = {}
    macros: dict[str, _Node] = {}
    once: set[str] = set()
    texts, pending = {unit.path: unit.read(unit.path)}, [unit.path]
    while pending:
        if len(files) == MAX_FILES:
            raise CompileError(f"{unit.path}: error: A module may use at most {MAX_FILES} files.")
        path = pending.pop()
        uses: Counter[str] = Counter()
        for names, times in _scan(path, texts[path] or "", macros, once):
            folders = (os.path.dirname(path), *unit.include_paths)
            for found in (os.path.normpath(os.path.join(f, n)) for f in folders for n in names):
                if found not in texts:
                    try:
                        texts[found] = unit.read(found)
                    except CompileError:  # reported if Slang does ask for it
                        texts[found] = None
                    pending += [found] * (texts[found] is not None)
                if texts[found] is not None:
                    uses[found] += times
                    break
        files[path] = _Node(path, 1, uses)
    for path, node in files.items():
        uses = Counter({used: 0 if used in once else times for used, times in node.uses.items()})
        files[path] = node._replace(uses=uses)
    _measure(files, "Includes and imports", "files")
    _measure(macros, "Macros", "tokens")


def _scan(
    path: str, text: str, macros: dict[str, _Node], once: set[str]
) -> Iterator[tuple[tuple[str, ...], int]]:
    """Check the brackets. Yields the names that each used file may have, and if it is pasted in."""
    depth = 0
    conditions: list[int] = []  # the depth at each open #if, from which its #else starts again
    tokens = tokenize(text)
    for number, token in enumerate(tokens):
        parts = _DIRECTIVE.match(token.text) if token.kind == "directive" else None
        directive, rest = parts.groups() if parts else ("", "")
        if token.text in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif token.text in ("(", "[", "{") and (depth := depth + 1) > MAX_NESTING:
            place = f"{path}:{line_of(text, token.start)}"
            raise CompileError(f"{place}: error: Brackets may nest at most {MAX_NESTING} deep.")
        elif token.text in _IMPORTS:
            named = takewhile(";".__ne__, (x.text for x in tokens[number + 1 : number + 64]))
            name = "".join(named).strip('"').removesuffix(".slang").replace(".", "/") + ".slang"
            yield (name, name.replace("_", "-")), 0
        elif directive.startswith("if"):
            conditions.append(depth)
        elif directive in ("else", "elif") and conditions:
            depth = conditions[-1]
        elif directive == "endif" and conditions:
            conditions.pop()
        elif directive == "pragma" and "once" in rest:
            once.add(path)
        elif directive == "include" and (found := re.match(r'\s*["<]([^">]+)', rest)):
            yield (found[1],), not conditions
        elif directive == "define" and (words := _WORD.findall(rest.partition("//")[0])):
            place = f"{path}:{line_of(text, token.start)}"
            macros.setdefault(words[0], _Node(place, len(words), Counter(words[1:])))


def _measure(nodes: Mapping[str, _Node], what: str, unit: str) -> None:
    known: dict[str, tuple[int, int]] = {}

    def visit(name: str, above: int) -> tuple[int, int]:
        """The depth and the size, fully expanded."""
        node = nodes[name]
        if name not in known and above <= MAX_NESTING:
            known[name] = 0, 0  # a cycle is for Slang to judge
            depth, size = 0, node.size
            for used, times in node.uses.items():
                if used in nodes:
                    below, pasted = visit(used, above + 1)
                    depth, size = max(depth, below), size + times * pasted
            known[name] = depth + 1, size
        depth, size = known.get(name, (1, 0))
        if above + depth > MAX_NESTING:
            raise CompileError(f"{node.place}: error: {what} may nest at most {MAX_NESTING} deep.")
        if size > MAX_EXPANSION:
            raise CompileError(
                f"{node.place}: error: {what} may expand to at most {MAX_EXPANSION:,} {unit}."
            )
        return depth, size

    for name in nodes:
        visit(name, 0)
