"""Learn from Slang what each call in the source means, so that no overload is guessed.

Slang's IR says which statement a call is in, by line. So it is shown a copy of the source in which
no two statements share a line, and no two files a line number.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ...model.errors import CompileError
from ..outline import Declared, Definition, Outline
from ..sources import Snapshot
from ..tokens import apply_edits, line_of
from .lowered import PRIMAL, Function, Symbol

Lower = Callable[[Snapshot], list[Function]]

_FIRST_LINE = 1 << 20  # past those of Slang's modules and ours
_LINE_DIRECTIVE = re.compile(r"^([ \t]*)#(?=[ \t]*line\b)", re.M)
_OF_DERIVATIVE = re.compile(r"(key_.+?)I4core2[23]I(?:For|Back)wardDifferentiableG")
_VIEW_ACCESS = re.compile(r"(?:load|store)(?:Once|Uniform)?|operator\[\]\.[gs]et")


class Call(NamedTuple):
    token: int  # its name, or else one in its statement
    callees: list[Declared]  # several through an interface, or if it is not certain
    is_spelled: bool  # no operator or subscript is, nor most constructors
    is_required: bool  # it goes through an interface
    is_required_plain: bool = False  # which declares it with no mark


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
        self._names = {d.name for o in outlines.values() for d in o.definitions if d.name}
        self._required = {name for outline in outlines.values() for name in outline.required}
        self._functions = lower({path: self._spread(o) for path, o in outlines.items()})
        if not any(function.line for function in self._functions):
            raise CompileError(
                f"{next(iter(outlines))}: derivatives cannot be checked, since Slang prints IR of "
                "another form. Unset SLANGC_PATH, or take out extraSlangFlags that change it."
            )
        self._called: dict[str, set[Symbol]] = defaultdict(set)
        for function in self._functions:
            self._called[function.linked].update(callee for _, callee in function.calls)
        self._marked = {found[1] for found in map(_OF_DERIVATIVE.match, self._called) if found}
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
        """The definition that holds it. If it has no line of its own, its statements tell."""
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
            if declared or symbol.is_required:
                callees = [declared] if declared else self._witnesses(symbol)
                is_plain = symbol.name in self._required and symbol.linked not in self._marked
                call = Call(index, callees, False, not declared, is_plain and not declared)
                if callees and declared != (outline, caller):  # as a lambda of its own would be
                    made[outline.span(index).start, _spelling(*callees[0])].append(call)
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
        """A function that Slang made or one of our modules defines counts as what it calls."""
        pending, seen = [symbol], {symbol}
        while pending:
            yield (symbol := pending.pop())
            if not symbol.is_required and symbol.linked not in self._declared:
                new = self._called[symbol.linked] - seen
                seen |= new
                pending += sorted(new)

    def _witnesses(self, requirement: Symbol) -> list[Declared]:
        reached = (s for w in sorted(self._called[requirement.linked]) for s in self._reached(w))
        return list(dict.fromkeys(filter(None, (self._declared.get(s.linked) for s in reached))))


def _spelling(outline: Outline, callee: Definition) -> str:
    """A constructor is often called with no name, but not one that gives something back."""
    gives = callee.label == "__init" and any("out" in p for p in outline.parameters(callee))
    return callee.owner if gives else callee.property or callee.name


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
    for key, calls in made.items():
        indices = sorted(spelled[key], key=lambda i: outline.after(outline.call_bracket(i) or i))
        if not indices:
            yield from calls
        elif len(calls) == len(indices):
            for index, call in zip(indices, calls, strict=True):
                yield call._replace(token=index, is_spelled=True)
        else:
            callees = list(dict.fromkeys(callee for call in calls for callee in call.callees))
            is_required = any(call.is_required for call in calls)
            is_plain = any(call.is_required_plain for call in calls)
            yield from (Call(index, callees, True, is_required, is_plain) for index in indices)
