"""Learn from Slang what each call in the source means, so that no overload is guessed.

Slang's IR says which statement a call is in, by line. So it is shown a copy of the source in which
no two statements share a line, and no two files a line number.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ...errors import CompileError
from ..sources import Snapshot
from ..tokens import apply_edits, line_of
from .lowered import PRIMAL, Function, Symbol
from .outline import Declared, Definition, Outline

Lower = Callable[[Snapshot], list[Function]]

_FIRST_LINE = 1 << 20  # past those of Slang's modules and ours
_LINE_DIRECTIVE = re.compile(r"^([ \t]*)#(?=[ \t]*line\b)", re.M)
_VIEW_ACCESS = re.compile(r"(?:load|store)(?:Once|Uniform)?|operator\[\]\.[gs]et")


class Call(NamedTuple):
    token: int  # its name, or else one in its statement
    callees: list[Declared]  # several through an interface, or if it is not certain
    is_spelled: bool  # no operator, constructor or subscript is, nor what a macro generates
    is_required: bool  # it goes through an interface


class Body:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.view_accesses: list[tuple[int, bool]] = []  # a token of the statement; if it stores
        self.reads_primal = False
        self.types: dict[str, set[str]] = defaultdict(set)


def find_bodies(outlines: Mapping[str, Outline], lower: Lower) -> dict[Declared, Body]:
    return _Resolver(outlines, lower).bodies()


class _Resolver:
    def __init__(self, outlines: Mapping[str, Outline], lower: Lower) -> None:
        self._tokens: dict[int, tuple[Outline, int]] = {}  # the first of each line
        self._named: dict[str, list[Declared]] = defaultdict(list)
        self._names = {d.name for o in outlines.values() for d in o.definitions if d.name}
        for outline in outlines.values():
            for member in (d for d in outline.definitions if d.owner):
                name = member.name or f"{member.property or 'operator[]'}.{member.label}"
                self._named[name].append((outline, member))
        self._functions = lower({path: self._spread(o) for path, o in outlines.items()})
        if not any(function.line for function in self._functions):
            raise CompileError(
                f"{next(iter(outlines))}: derivatives cannot be checked, since Slang prints IR of "
                "another form. Unset SLANGC_PATH, or take out extraSlangFlags that change it."
            )
        self._by_link = {function.linked: function for function in self._functions}
        self._declared = {f.linked: found for f in self._functions if (found := self._home(f))}

    def _spread(self, outline: Outline) -> str:
        first = max(self._tokens, default=_FIRST_LINE) + 1
        breaks = {d.name_index for d in outline.definitions}
        breaks |= {i + 1 for i, word in enumerate(outline.words[:-2]) if word == ";"}
        added = 0
        for index, token in enumerate(outline.tokens):
            added += index in breaks
            line = first + line_of(outline.text, token.start) - 1 + added
            self._tokens.setdefault(line, (outline, index))
        starts = [outline.tokens[index].start for index in breaks]
        text = apply_edits(outline.text, [(start, start, "\n") for start in starts])
        return f"#line {first}\n" + _LINE_DIRECTIVE.sub(r"\1//", text)

    def _home(self, function: Function) -> Declared | None:
        """The definition that holds it. If a macro gives its name, its statements tell."""
        for line in (function.line, *function.lines * (function.line not in self._tokens)):
            if line in self._tokens:
                outline, index = self._tokens[line]
                at = bisect.bisect(outline.definitions, index, key=lambda d: d.start) - 1
                if at >= 0 and index < outline.definitions[at].end:
                    return outline, outline.definitions[at]
        return None

    def bodies(self) -> dict[Declared, Body]:
        found: dict[Declared, Body] = defaultdict(Body)
        for function in self._functions:
            if declared := self._home(function):
                self._fill(found[declared], function, *declared)
        return found

    def _fill(self, body: Body, function: Function, outline: Outline, caller: Definition) -> None:
        for name, types in function.types.items():
            body.types[name] |= types
        made: dict[tuple[int, str], list[Call]] = defaultdict(list)  # by statement and name
        own = list(self._calls(function, outline, caller))
        direct = set(own)
        body.reads_primal |= any(symbol == PRIMAL for _, symbol in own)
        for index, symbol in ((i, inner) for i, outer in own for inner in self._reached(outer)):
            declared = self._declared.get(symbol.linked)
            if declared or not symbol.linked:
                callees = [declared] if declared else self._named[symbol.name]
                call = Call(index, callees, False, not declared)
                if callees and declared != (outline, caller):  # as a lambda of its own would be
                    made[outline.span(index).start, _spelling(callees[0][1])].append(call)
                continue
            if symbol.name in self._names and (index, symbol) in direct:  # Slang's own namesake
                made[outline.span(index).start, symbol.name].append(Call(index, [], False, False))
            if "DiffTensorView" in symbol.linked and _VIEW_ACCESS.fullmatch(symbol.name):
                is_store = symbol.name.startswith("store") or symbol.name.endswith("set")
                body.view_accesses.append((index, is_store))
            elif symbol == PRIMAL and (index, symbol) not in direct:
                body.view_accesses.append((index, False))  # our MLP, with its custom derivative
        body.calls += (call for call in _at_names(made, outline, caller) if call.callees)

    def _calls(
        self, function: Function, outline: Outline, caller: Definition
    ) -> Iterator[tuple[int, Symbol]]:
        """In the order of the statements in the source."""
        placed, index, column = [], caller.body, 0
        for (line, at), symbol in function.calls:
            where = self._tokens.get(line)
            if where and where[0] is outline and caller.start <= where[1] < caller.end:
                index, column = max(where[1], caller.body), at
            placed.append((index, column, symbol))
        return ((index, symbol) for index, _, symbol in sorted(placed, key=lambda x: x[:2]))

    def _reached(self, symbol: Symbol) -> Iterator[Symbol]:
        """A function that a macro or one of our modules defines counts as what it calls."""
        pending, seen = [symbol], {symbol}
        while pending:
            yield (symbol := pending.pop())
            if symbol.linked in self._by_link and symbol.linked not in self._declared:
                new = {callee for _, callee in self._by_link[symbol.linked].calls} - seen
                seen |= new
                pending += sorted(new)


def _spelling(callee: Definition) -> str:
    return callee.property or callee.name


def _at_names(
    made: dict[tuple[int, str], list[Call]], outline: Outline, caller: Definition
) -> Iterator[Call]:
    """Pairs the calls of a statement with its names. A call runs when its bracket closes."""
    names = {name for _, name in made}
    properties = {d.property for calls in made.values() for _, d in calls[0].callees}
    spelled: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index in range(caller.body, caller.end):
        word = outline.words[index]
        if word in names and (word in properties or outline.call_bracket(index)):
            spelled[outline.span(index).start, word].append(index)
    # The statement of a call in a macro's argument may be given as an earlier one.
    strays: dict[str, list[Call]] = defaultdict(list)
    for key, calls in made.items():
        strays[key[1]] += calls if len(calls) > len(spelled.get(key, ())) else ()
    for key, indices in spelled.items():
        calls = made.get(key) or strays[key[1]]
        indices.sort(key=lambda index: outline.after(outline.call_bracket(index) or index))
        if key in made and len(calls) == len(indices):
            for index, call in zip(indices, calls, strict=True):
                yield call._replace(token=index, is_spelled=True)
        elif calls:
            callees = list(dict.fromkeys(callee for call in calls for callee in call.callees))
            is_required = any(call.is_required for call in calls)
            yield from (Call(index, callees, True, is_required) for index in indices)
    for key, calls in made.items():
        yield from calls if key not in spelled else ()
