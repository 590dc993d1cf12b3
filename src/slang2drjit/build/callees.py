"""Honour `no_diff` and Slang's own derivatives in the functions that unmarked code calls."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..frontend.expansion import COPY
from ..frontend.outline import Outline
from ..frontend.tokens import match_brackets, tokenize
from ..model import signature as sig
from ..model.errors import GradientError, UnsupportedCapability
from ..model.leaves import KINDS, inputs, leaves, outputs, with_this
from ..targets.drjit.spirv.inline import Inliner, Operand, Pointer
from ..targets.drjit.spirv.ir import Value
from ..targets.drjit.spirv.limits import Refusal
from ..targets.drjit.spirv.markers import views_of
from ..targets.drjit.spirv.memory import Leaves
from ..targets.drjit.spirv.reader import Function, Type

if TYPE_CHECKING:
    from .store.source import SourceStore

_CUSTOM = {"ForwardDerivative", "BackwardDerivative", "PrimalSubstitute", "TreatAsDifferentiable"}
_MARKED = {"Differentiable", "ForwardDifferentiable", "BackwardDifferentiable", *_CUSTOM}
_GIVEN = re.compile(r"(?:wardDerivative|PrimalSubstitute)Of\s*\((?:\s*\w+\s*(?:\.|::))*\s*(\w+)")
_SCALARS = {kind: sig.Scalar(name) for name, kind in KINDS.items()}


def _type_of(argument: Operand | Pointer) -> Type:
    return argument.place.type if isinstance(argument, Pointer) else argument.type


def argument_scalars(run: Inliner, argument: Operand | Pointer) -> list[Value]:
    value = run.load(argument) if isinstance(argument, Pointer) else argument.value
    return list(run.memory.to_scalars(_type_of(argument), value))


class Callees:
    def __init__(
        self,
        source: SourceStore,
        locate: Callable[[tuple[str, int]], str],
        lowering: Callable[[sig.Function], Any],
    ) -> None:
        self._locate, self._lowering = locate, lowering
        self._lowerings: dict[sig.Function, Any] = {}
        self._resolved: dict[Function, sig.Function | None] = {}
        self._by_name = defaultdict(list)
        structs = {(*t.scope, t.name): t.type for t in source.signature.types}
        for function in source.signature.functions:
            if isinstance(owner := structs.get(function.scope), sig.Struct):
                function = with_this(function, owner)
            self._by_name[".".join((*function.scope, function.name))].append(function)
        self._generics = {".".join(path) for path in source.signature.generics}
        self._texts = texts = {path: text for path, text in source.expanded.items() if text}
        self._special = {name for text in texts.values() for name in _GIVEN.findall(text)}
        for path, text in texts.items():
            for name, lines in _special_functions(text):
                self._special |= {name, *(f"{COPY.sub('', path)}:{line}" for line in lines)}
        self._module_path = source.path

    def is_special(self, name: str, location: str) -> bool:
        """Whether a function's derivative may not be that of its code."""
        return name.rpartition(".")[2] in self._special or location in self._special

    def inline(self, function: sig.Function) -> None:
        """Treat a marked function as if it were not."""
        listed = self._by_name[".".join((*function.scope, function.name))]
        listed[:] = [replace(f, differentiable=False) if f == function else f for f in listed]

    def intercept(self, run: Inliner, callee: Function, arguments: list[Any]) -> Leaves | None:
        if callee.name.startswith("packAnyValue"):
            _check_packed(run, arguments[0])
        if callee not in self._resolved:
            self._resolved[callee] = self._resolve(run, callee, arguments)
        if (function := self._resolved[callee]) is None:
            return None
        pairs = list(zip(function.parameters, arguments, strict=True))
        if not function.differentiable:
            for i, (parameter, argument) in enumerate(pairs):
                if parameter.direction == "in":
                    arguments[i] = _waive(run, function, parameter, argument, (callee, i))
            return None
        if function not in self._lowerings:
            self._lowerings[function] = self._lowering(function)
        given = [x for p, a in pairs if p.direction != "out" for x in argument_scalars(run, a)]
        for i, leaf in enumerate(x for v in inputs(function) for x in leaves(function, v)):
            if leaf.kind == "view":
                (_, given[i]), *others = views_of(run, given[i])
                if others:
                    raise Refusal(
                        f"it chooses a view for '{callee.name}', so it must be marked too"
                    )
        kinds = [leaf.kind for v in outputs(function) for leaf in leaves(function, v)]
        results = iter(run.build.call(self._lowerings[function], given, kinds))
        value = run.memory.from_scalars(callee.result, results)
        for parameter, argument in pairs:
            if parameter.direction != "in":
                run.store(argument, run.memory.from_scalars(argument.place.type, results))
        return value

    def _resolve(self, run: Inliner, callee: Function, arguments: list[Any]) -> sig.Function | None:
        kinds = [[x.type for x in argument_scalars(run, argument)] for argument in arguments]
        named = self._by_name[callee.name]
        found = fitting = [f for f in named if _kinds(f) == kinds and _gives_all(f, callee)]
        if len(fitting) > 1 or None in map(_kinds, named) or callee.name in self._generics:
            found = [f for f in fitting if self._is_defined_at(f, callee.line)]
        if len(found) == 1:
            return found[0]
        location = self._locate(callee.line)
        if not self.is_special(callee.name, location):
            return None  # so the derivative of its code is the right one
        # Reflection does not list it, as it is generic. Slang can infer which instance is meant.
        types = [_signature_type(a.type) if isinstance(a, Operand) else None for a in arguments]
        result, (*scope, name) = _signature_type(callee.result), callee.name.split(".")
        if fitting or None in types or result is None or not name.isidentifier():
            raise GradientError(
                f"{location}: '{callee.name}' has a custom derivative or uses no_diff, and that "
                "can be honoured only if all its callers are marked [Differentiable]."
            )
        parameters = tuple(sig.Variable(f"p{i}", t) for i, t in enumerate(types) if t)
        path, _, line = location.rpartition(":")
        where = sig.Location(path, int(line or 0))
        return sig.Function(name, tuple(scope), parameters, result, True, where, self._module_path)

    def _is_defined_at(self, function: sig.Function, line: tuple[str, int]) -> bool:
        """SPIR-V tells namesakes apart only by the first line of their code."""
        if os.path.basename(function.location.path) != file_name(line):
            return False
        spans = _spans(self._texts.get(function.location.path, ""))[function.name]
        return [span.start for span in spans if line[1] in span] == [function.location.line]


def file_name(line: tuple[str, int]) -> str:
    """Slang names a file by its last part and a hash."""
    return os.path.basename(COPY.sub("", re.sub(r":[0-9A-F]{8,}$", "", line[0])))


@functools.lru_cache(maxsize=16)
def _spans(text: str) -> dict[str, list[range]]:
    """By name, the lines of each definition, from that of its name."""
    outline, spans = Outline(text), defaultdict(list)
    for found in outline.definitions:
        spans[found.name].append(range(outline.line(found.name_index), outline.line(found.end) + 1))
    return spans


def _check_packed(run: Inliner, value: Operand | Pointer) -> None:
    """Only a float fills one word of an interface value, which its derivative can then follow."""
    if any(x.type in ("f16", "f64") and not x.known for x in argument_scalars(run, value)):
        raise GradientError(
            f"{run.location()}: a half or double loses its derivative in an interface value whose "
            "type is chosen at run time. Make that field a float, or choose with a branch around "
            "calls of a generic function."
        )


def _kinds(function: sig.Function) -> list[list[str]] | None:
    """None if it cannot be lowered by itself, as when it returns an interface value."""
    try:
        for variable in outputs(function) if function.differentiable else ():
            leaves(function, variable)
        return [
            [x.kind.replace("view", "i32") for x in leaves(function, p)]
            for p in function.parameters
        ]
    except UnsupportedCapability:
        return None


def _gives_all(function: sig.Function, callee: Function) -> bool:
    """False if it would be lowered by itself, and reflection hides a part of its result."""
    if not (function.differentiable and function.result):
        return True
    count = sum(length or 1 for _, length in callee.result.leaves)
    return len(leaves(function, outputs(function)[0])) == count


def _waive(
    run: Inliner, function: sig.Function, parameter: sig.Variable, argument: Any, cell: Any
) -> Any:
    """An argument with its `no_diff` parts detached."""
    found = leaves(function, parameter)
    if not any(leaf.waived for leaf in found):
        return argument
    pairs = zip(found, argument_scalars(run, argument), strict=True)
    scalars = (
        run.build("detach", x) if leaf.waived and leaf.kind[0] == "f" else x for leaf, x in pairs
    )
    value = run.memory.from_scalars(_type_of(argument), scalars)
    if isinstance(argument, Operand):
        return Operand(argument.type, value)
    run.state[cell] = value
    return Pointer(cell, run.memory.whole(argument.place.type))


def _signature_type(type_: Type) -> sig.Type | None:
    if type_.kind == "scalar":
        is_small_integer = type_.bits in (8, 16) and type_.scalar != "f16"
        return None if is_small_integer else _SCALARS[type_.scalar]
    member = _signature_type(type_.members[0]) if type_.kind in ("vector", "array") else None
    if member and type_.kind == "array":
        return sig.Array(member, type_.count)
    if isinstance(member, sig.Vector):
        return sig.Matrix(member.element, len(type_.members), member.length)
    return sig.Vector(member, len(type_.members)) if isinstance(member, sig.Scalar) else None


def _special_functions(text: str) -> Iterator[tuple[str, range]]:
    """The name and lines of each function with a custom derivative or a `no_diff`."""
    tokens = tokenize(text) if any(word in text for word in _MARKED) else []
    partners, line, position = match_brackets(tokens), 1, 0
    for start, token in enumerate(tokens):
        if token.text not in _MARKED or tokens[start - 1].text not in ("[", ","):
            continue
        end, name, depth = start, "", 0
        while end < len(tokens) - 1 and tokens[end].text not in ("{", ";"):
            word = tokens[end].text
            if word in ("(", "<") and not depth:
                name = tokens[end - 1].text if tokens[end - 1].kind == "name" else name
            depth += (word == "<") - (word == ">")
            end = min(partners.get(end, end) + 1, len(tokens) - 1)
        end = partners.get(end, end)
        if token.text in _CUSTOM or any(t.text == "no_diff" for t in tokens[start:end]):
            line, position = line + text.count("\n", position, token.start), token.start
            yield name, range(line, line + text.count("\n", position, tokens[end].end) + 1)
