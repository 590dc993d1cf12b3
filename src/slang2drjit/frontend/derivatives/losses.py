"""Find the calls in which a derivative is lost by some way out other than the result."""

import re
from collections.abc import Iterator
from itertools import pairwise, repeat

from ..outline import Declared, Definition, Outline, declared_name
from .calls import Call
from .places import Places
from .program import DERIVED, Program
from .type_table import VIEW

_NOT_A_CALL = re.compile(r"\W+(?<!>)|if|for|while|switch|return|u?int\d?|bool\d?")
_ANY_VIEW = f"a {VIEW}"
_ADVICE = "Mark it [Differentiable]{}, or call it with no_diff if that is meant."


class Losses:
    def __init__(self, program: Program) -> None:
        self.program, self._types = program, program.types
        self._places: dict[Declared, Places] = {}
        self._views: dict[Declared, tuple[str | None, str | None]] = {}  # used, and stored to

    def places(self, outline: Outline, definition: Definition) -> Places:
        if (outline, definition) not in self._places:
            self._places[outline, definition] = Places(self.program, outline, definition)
        return self._places[outline, definition]

    def in_calls(self, outline: Outline, caller: Definition) -> Iterator[tuple[int, str]]:
        """The index of each such call, and what to say of it."""
        if not caller.attributes & DERIVED or "TreatAsDifferentiable" in caller.attributes:
            return
        places, meant = self.places(outline, caller), outline.waived(caller.body, caller.end)
        for call in sorted(places.body.calls, key=lambda call: call.token):
            if not (call.is_spelled and outline.is_no_diff(call.token)):
                is_meant = _is_meant(outline, call, meant)
                found = (self._in_call(places, call, is_meant, *c) for c in call.callees)
                yield from ((call.token, message) for message in found if message)

    def _in_call(
        self, caller: Places, call: Call, is_meant: bool, outline: Outline, callee: Definition
    ) -> str | None:
        """`is_meant` says that the result is to have no derivative, but not so what is written."""
        if callee.property:
            return None if is_meant or not self._in_property(outline, callee) else (
                f"the derivative would be lost in the property '{callee.property}', as Slang "
                "cannot differentiate one. Make it a [Differentiable] method."
            )  # fmt: skip
        is_marked = not self.program.is_unmarked(callee)
        if callee.name and (call.is_required_plain or not (is_marked or call.is_required)):
            view = None if is_meant else self.view_used(outline, callee)
            if loss := f"uses {view}" if view else self._written(caller, call, outline, callee):
                where = " here and in its interface" * self.program.is_required(callee)
                return (
                    f"'{callee.name}' is not differentiable, so the derivative would be lost "
                    f"where it {loss}. {_ADVICE.format(where)}"
                )
        if callee.attributes & DERIVED and not is_meant:
            reals = [
                self._types.is_real(caller.type_of(*argument))
                and caller.holds_derivative(*argument)
                for argument in caller.arguments(call)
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
            and self.program.is_unmarked(d)
        ]

    def takes_reals(self, outline: Outline, callee: Definition) -> bool:
        parameters = self.places(outline, callee).parameters
        is_given = any(self._types.may_be_real(parameter.type) for parameter in parameters)
        return is_given or self.touches_own_reals(outline, callee)

    def _in_property(self, outline: Outline, accessor: Definition) -> bool:
        """Slang inlines a setter, which keeps the derivative of its arithmetic, not of a call."""
        calls = any(
            word == "(" and not (_NOT_A_CALL.fullmatch(last) or self._types.is_real(last))
            for last, word in pairwise(outline.words[accessor.body : accessor.end])
        )
        is_lost = accessor.label == "set" and calls and self._types.is_real(accessor.owner)
        return is_lost or bool(self.view_used(outline, accessor))

    def _written(
        self, caller: Places, call: Call, outline: Outline, callee: Definition
    ) -> str | None:
        real = []
        spans = caller.arguments(call) if call.is_spelled else repeat(None)
        for parameter, span in zip(self.places(outline, callee).parameters, spans, strict=False):
            if "no_diff" in parameter.words or (span and caller.is_constant(*span)):
                continue
            is_given = span and self._types.is_real(caller.type_of(*span))
            if self._types.is_real(parameter.type) or (
                is_given and self._types.may_be_real(parameter.type)
            ):
                real.append(parameter.words)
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
            outline = places.outline
            for index in range(places.definition.body, places.definition.end):
                if places.is_member(index) and places.holds_derivative(
                    index, outline.after_place(index)
                ):
                    return True
            own = {
                c for call in places.body.calls for c in call.callees if c[1].owner == member.owner
            }
            pending += own - seen
            seen |= own
        return not self._types.fields[member.owner]  # as in an extension of float3

    def view_used(self, outline: Outline, definition: Definition) -> str | None:
        """A `DiffTensorView` that it stores to, or loads a value from that may leave it."""
        if (outline, definition) not in self._views:
            self._views[outline, definition] = None, None  # in a recursion
            found = list(self._view_accesses(self.places(outline, definition)))
            stored = next((view for view, is_store in found if is_store), None)
            gives = found and self._gives_reals(outline, definition)
            self._views[outline, definition] = found[0][0] if gives else stored, stored
        return self._views[outline, definition][0]

    def _view_accesses(self, places: Places) -> Iterator[tuple[str, bool]]:
        """Each view, and whether it is stored to."""
        outline, definition = places.outline, places.definition
        meant = outline.waived(definition.body, definition.end)
        for index, is_store in places.body.view_accesses:
            if view := _accessed(places, outline.span(index), meant):
                yield view, is_store
        attributes = definition.attributes | self.program.given_to(definition)
        if places.body.reads_primal and attributes & {"ForwardDerivative", "BackwardDerivative"}:
            yield _ANY_VIEW, False
        for call in places.body.calls:
            for callee in () if _is_meant(outline, call, meant) else call.callees:
                if view := self.view_used(*callee):
                    yield view, bool(self._views[callee][1])

    def _gives_reals(self, outline: Outline, definition: Definition) -> bool:
        places = self.places(outline, definition)
        outermost = outline.statement(definition.start)
        head = [outline.spelling(i) for i in outermost if i <= definition.name_index]
        given = [p.type for p in places.parameters if {"out", "inout"} & set(p.words)]
        given.append(self._types.of(head, {}) if definition.name else "")
        return "mutating" in definition.attributes or any(map(self._types.may_be_real, given))


def _is_meant(outline: Outline, call: Call, meant: set[int]) -> bool:
    """Whether it is under a `no_diff` or a `detach`. One with no name may be, if any is near."""
    if call.is_spelled:
        return call.token in meant
    return not meant.isdisjoint(outline.span(call.token))


def _accessed(places: Places, statement: range, meant: set[int]) -> str | None:
    """What to call the view that a statement accesses. None if it does so only as is meant."""
    outline, words = places.outline, places.outline.words
    is_waived, is_unknown = not meant.isdisjoint(statement), False
    for index in statement:
        is_method = words[index] == "." and words[index + 1].startswith(("load", "store"))
        if (
            index > places.definition.body
            and index not in meant
            and (is_method or words[index] == "[")
        ):
            start = outline.place_start(index + 1) if is_method else outline.subscripted(index)
            path = places.path(start, index)
            if any("no_diff" in step.words for step in path):
                is_waived = True
            elif path and path[-1].type == VIEW:
                return f"'{outline.one_line(start, index).strip()}'"
            else:
                is_unknown |= not (path and path[-1].type)
    return _ANY_VIEW if is_unknown or not is_waived else None
