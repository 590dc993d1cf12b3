"""Find the calls in which a derivative is lost by some way out other than the result."""

import re
from collections.abc import Iterator
from itertools import pairwise

from .outline import Definition, Outline, declared_name
from .places import Places
from .program import ASSIGNMENT, DERIVED, Declared, Program
from .type_table import VIEW

_NOT_A_CALL = re.compile(r"\W+(?<!>)|if|for|while|switch|return|u?int\d?|bool\d?")
_ADVICE = "Mark it [Differentiable]{}, or call it with no_diff if that is meant."


class Losses:
    def __init__(self, program: Program) -> None:
        self.program, self._types = program, program.types
        self._places: dict[tuple[Outline, Definition], Places] = {}
        self._views: dict[tuple[Outline, Definition], str | None] = {}

    def places(self, outline: Outline, definition: Definition) -> Places:
        if (outline, definition) not in self._places:
            self._places[outline, definition] = Places(self.program, outline, definition)
        return self._places[outline, definition]

    def in_calls(self, outline: Outline, caller: Definition) -> Iterator[tuple[int, str]]:
        """The index of each such call, and what to say of it."""
        if not caller.attributes & DERIVED or "TreatAsDifferentiable" in caller.attributes:
            return
        places, meant = self.places(outline, caller), outline.waived(caller.body, caller.end)
        for index, callees in places.calls():
            name = outline.words[index]
            if index in meant:
                continue
            losses = [self._loss(places, index, *callee) for callee in callees]
            if self._types.is_interface(places.receiver(index)):
                loss = next(filter(None, losses), None) if name in self.program.required else None
            else:
                is_unmarked = all(self.program.is_unmarked(*callee) for callee in callees)
                loss = losses[0] if is_unmarked and all(losses) else None
            hidden = [self._hidden(places, index, *callee) for callee in callees]
            if all(hidden):
                yield index, hidden[0] or ""
            if loss:
                where = " here and in its interface" * self.program.is_required(callees[0][1])
                yield index, (
                    f"'{name}' is not differentiable, so the derivative would be lost where it "
                    f"{loss}. {_ADVICE.format(where)}"
                )  # fmt: skip
        for index in range(caller.body, caller.end):
            name = outline.words[index]
            if (
                name in self.program.accessors
                and index not in meant
                and self._in_property(places, index)
            ):
                yield index, (
                    f"the derivative would be lost in the property '{name}', as Slang cannot "
                    "differentiate one. Make it a [Differentiable] method."
                )  # fmt: skip

    def _hidden(
        self, caller: Places, call: int, outline: Outline, callee: Definition
    ) -> str | None:
        if callee.attributes & DERIVED:
            arguments = caller.outline.arguments(caller.outline.call_bracket(call) or call)
            reals = [
                self._types.is_real(caller.type_of(*argument))
                and caller.holds_derivative(*argument)
                for argument in arguments
            ]
            return self.hidden_parameter(outline, callee, reals)
        return None

    def hidden_parameter(
        self, outline: Outline, callee: Definition, reals: list[bool]
    ) -> str | None:
        """What to say, if one that is given a real value has a type that Slang sees none in."""
        for parameter, is_real in zip(self.places(outline, callee).parameters, reals, strict=False):
            if is_real and self._types.hides(parameter.type) and "no_diff" not in parameter.words:
                name = declared_name(parameter.words)
                return (
                    f"'{callee.label}' would lose the derivative of '{name}', "
                    "whose type is generic or an interface. Have that require IDifferentiable or "
                    "IFloat, or declare the parameter no_diff if that is meant."
                )
        return None

    def callees_of(self, callee: str) -> list[Declared]:
        """The unmarked definitions that a name in one of Slang's messages may mean."""
        *scope, name = callee.split(".")
        return [
            (outline, d)
            for outline, d in self.program.by_name.get(name if name.isidentifier() else "", ())
            if name == (d.name or outline.words[d.parameters - 1])
            and d.owner in ("", *scope[-1:])
            and self.program.is_unmarked(outline, d)
        ]

    def takes_reals(self, outline: Outline, callee: Definition) -> bool:
        parameters = self.places(outline, callee).parameters
        is_given = any(self._types.may_be_real(parameter.type) for parameter in parameters)
        return is_given or self.touches_own_reals(outline, callee)

    def _in_property(self, user: Places, index: int) -> bool:
        """Slang inlines a setter, which keeps the derivative of its arithmetic, not of a call."""
        words, receiver = user.outline.words, user.receiver(index)
        is_set = bool(ASSIGNMENT.fullmatch(words[user.outline.after_place(index)]))
        is_unknown = words[index - 1] == "." and not receiver
        for outline, accessor in self.program.accessors[words[index]]:
            is_meant = (accessor.owner == receiver or is_unknown) and not user.root(index)
            if is_meant and is_set == (accessor.label == "set"):
                calls = any(
                    word == "(" and not (_NOT_A_CALL.fullmatch(last) or self._types.is_real(last))
                    for last, word in pairwise(outline.words[accessor.body : accessor.end])
                )
                is_real = self._types.is_real(accessor.owner)
                if self.view_used(outline, accessor) or (is_set and calls and is_real):
                    return True
        return False

    def _loss(self, caller: Places, call: int, outline: Outline, callee: Definition) -> str | None:
        if view := self.view_used(outline, callee):
            return f"uses '{view}'"
        arguments = caller.outline.arguments(caller.outline.call_bracket(call) or call)
        real = [
            parameter.words
            for parameter, argument in zip(
                self.places(outline, callee).parameters, arguments, strict=False
            )
            if "no_diff" not in parameter.words
            and (
                self._types.is_real(parameter.type)
                or (
                    self._types.may_be_real(parameter.type)
                    and self._types.is_real(caller.type_of(*argument))
                )
            )
        ]
        if self.touches_own_reals(outline, callee):
            real.append(["inout" * ("mutating" in callee.attributes), "this"])
        if all("out" in words for words in real):
            return None
        for words in real:
            if {"out", "inout", "__ref"} & set(words):
                return f"writes '{declared_name(words)}'"
        body = outline.one_line(callee.body, callee.end)
        for name in sorted(self.program.shared):
            if re.search(rf"(?<![\w.]){re.escape(name)} ?(?:\[[^;=]*\] ?)*[-+*/]?=(?!=)", body):
                return f"writes '{name}'"
        return None

    def touches_own_reals(self, outline: Outline, member: Definition) -> bool:
        """Whether a member of a differentiable type reaches a part of it that has a derivative."""
        if not self._types.is_real(member.owner):
            return False
        pending, seen = [(outline, member)], {(outline, member)}
        while pending:
            places = self.places(*pending.pop())
            outline, words = places.outline, places.outline.words
            for index in range(places.definition.body, places.definition.end):
                is_own = places.is_outer(index) and places.root(index) not in places.parameters
                if is_own and places.holds_derivative(index, outline.after_place(index)):
                    return True
                if words[index] in self.program.accessors:
                    return True
            own = {c for _, found in places.calls() for c in found if c[1].owner == member.owner}
            pending += own - seen
            seen |= own
        return not self._types.fields[member.owner]  # as in an extension of float3

    def view_used(self, outline: Outline, definition: Definition) -> str | None:
        """A `DiffTensorView` that it stores to, or loads a value from that may leave it."""
        if (outline, definition) not in self._views:
            self._views[outline, definition] = None  # in a recursion
            found = self._view_accesses(self.places(outline, definition))
            gives = self._gives_reals(outline, definition)
            self._views[outline, definition] = next(
                (v for v, is_store in found if gives or is_store), None
            )
        return self._views[outline, definition]

    def _view_accesses(self, places: Places) -> Iterator[tuple[str, bool]]:
        """Each view, and whether it may be stored to."""
        outline, words, definition = places.outline, places.outline.words, places.definition
        meant = outline.waived(definition.body, definition.end)
        for start in range(definition.body, definition.end):
            if (
                definition.owner == VIEW
                and words[start - 1] != "."
                and words[start].startswith(("load", "store"))
            ):
                yield "this", words[start].startswith("store")
            if start in meant or not places.root(start):
                continue
            end = outline.after_place(start)
            last = end - 2 if words[end - 2] == "." else outline.opener(end - 1)
            is_access = words[last] == "[" or words[last + 1].startswith(("load", "store"))
            path = places.path(start, last) if last > start and is_access else []
            if path and path[-1].type == VIEW and not any("no_diff" in x.words for x in path):
                is_store = words[last + 1].startswith("store") or ASSIGNMENT.fullmatch(words[end])
                yield outline.one_line(start, last).strip(), bool(is_store)
        for index, callees in places.calls():
            views = [self.view_used(*callee) for callee in callees]
            if index not in meant and all(views):
                yield str(views[0]), not any(self._gives_reals(*callee) for callee in callees)

    def _gives_reals(self, outline: Outline, definition: Definition) -> bool:
        places = self.places(outline, definition)
        outermost = outline.statement(definition.start)
        head = [outline.spelling(i) for i in outermost if i <= definition.name_index]
        given = [p.type for p in places.parameters if {"out", "inout"} & set(p.words)]
        given.append(self._types.of(head, {}) if definition.name else "")
        return "mutating" in definition.attributes or any(map(self._types.may_be_real, given))
