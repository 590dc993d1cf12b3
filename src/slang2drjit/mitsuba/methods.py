"""Match a struct's method to what Mitsuba can give it and wants back, and call it."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi

from ..model import signature as sig
from ..model.errors import ArgumentError
from ..model.leaves import leaves, outputs
from ..runtime.functions.arguments import splitter
from ..runtime.functions.call import Overload
from ..runtime.functions.function import SlangFunction, with_gradients
from ..runtime.functions.library import Library
from ..runtime.values.structs import StructValue

COLOUR = ("float3", "float", "float4")

# The type of each value that a method can be given. Those with a getter are in the interaction.
_TYPES = dict.fromkeys(("wi", "wo", "direction", "position", "normal", "tangent", "u3"), "float3")
_TYPES |= dict.fromkeys(("uv", "film", "aperture", "u2"), "float2")
_TYPES |= {"u1": "float", "time": "float", "adjoint": "bool", "wavelengths": "float4"}
_MEMBERS = {"uv": "uv", "position": "p", "normal": "sh_frame.n", "tangent": "sh_frame.s"}
_GETTERS = {role: operator.attrgetter(path) for role, path in _MEMBERS.items()}
_GETTERS["wavelengths"] = operator.attrgetter("wavelengths")
_SYNONYMS = {"wi": "wo", "dir": "wo", "direction": "wo", "isdelta": "delta", "isvalid": "valid"}
RANDOM = ("u1", "u2", "u3")


class Form(NamedTuple):
    """What a kind of plugin expects of one method. A *role* is one value that passes between them.

    `required` and `optional` roles go to parameters by type, in order, since renderers disagree on
    which direction is called `wi`. `named` ones go by name.
    """

    declaration: str  # one that fits, for errors
    results: Mapping[str, tuple[str, ...]]  # the types that each may have
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    named: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.declaration.partition("(")[0].split()[-1]


class Method:
    """One overload that fits a form."""

    def __init__(self, library: Library, function: sig.Function, form: Form) -> None:
        self.library, self.function, self.form = library, function, form
        self.parameters = _parameters(function, form)  # the name of the one that has each role
        self.results = _results(function, form)
        self.is_spectral = "wavelengths" in self.parameters
        if not self.is_spectral and any(x.type == "float4" for x in self.results.values()):
            raise ArgumentError("gives a float4, which is a spectrum, but takes no wavelengths")
        self._overload = Overload(library, function)
        self._takes_fields = function.kind != "function"
        roles = {name: role for role, name in self.parameters.items()}
        given = (p for p in function.parameters if p.direction == "in" and p.name != "this")
        self._sources = [(roles.get(p.name), p) for p in given]
        self._outputs = [(role, x.first, x.last) for role, x in self.results.items()]

    def __call__(
        self, fields: list[Any], at: Any, given: Mapping[str, Any], detached: bool = False
    ) -> dict[str, Any]:
        """Each result, as a flat array or a list of them.

        `fields` are the struct's leaves. `given` has a sequence of components for some roles, and
        the others are read from the interaction `at`.
        """
        found = self._overload.call_with_leaves(self._inputs(fields, at, given), mi.Float, detached)
        return {role: found[a] if a == b else found[a : b + 1] for role, a, b in self._outputs}

    def is_tracked(self, fields: list[Any], at: Any, given: Mapping[str, Any]) -> bool:
        return dr.grad_enabled(self._inputs(fields, at, given))

    def _inputs(self, fields: list[Any], at: Any, given: Mapping[str, Any]) -> list[Any]:
        values = [*fields] if self._takes_fields else []
        for role, parameter in self._sources:
            if role:
                values.extend(given[role] if role in given else _GETTERS[role](at))
            else:
                split = splitter(self.function.name, parameter.name, parameter.type)
                split(self._overload.default(parameter.name), values)
        return values

    def gradient(self, role: str) -> "Method":
        """Of a method with one `float` result."""
        function = with_gradients(self.function, [self.parameters[role]])
        return Method(self.library, function, self.form._replace(results={"": (_TYPES[role],)}))


def find_methods(cls: type[StructValue], form: Form, subject: str) -> list[Method]:
    """The overloads that fit, of which there is at least one. `subject` starts an error."""
    function = getattr(cls, form.name, None)
    if not isinstance(function, SlangFunction) or not function._declared:
        problem = "generic" if isinstance(function, SlangFunction) else "missing"
        raise ArgumentError(
            f"{subject}: its method '{form.name}' is {problem}. Declare {form.declaration}."
        )
    methods, problems = [], []
    for declared in function._declared:
        try:
            methods.append(Method(function._library, declared, form))
        except ArgumentError as error:
            problems.append(f"{declared.location}: {declared.full_name}() {error}.")
    if not methods:
        raise ArgumentError(
            f"{subject}: {' '.join(problems)} "
            f"Declare {form.declaration}, or another of the forms in docs/mitsuba.md."
        )
    return methods


def _parameters(function: sig.Function, form: Form) -> dict[str, str]:
    given = [p for p in function.parameters if p.name != "this" and p.direction != "out"]
    named = (*form.named, "wavelengths") if form.required or form.named else ()
    names = {p.name: p.name for p in given if p.name in named and p.type.name == _TYPES[p.name]}
    for p in given:
        if p.direction == "inout":
            raise ArgumentError(f"has an inout parameter, '{p.name}'")
        if p.name in names.values():
            continue
        free = (*form.required, *(() if p.has_default else form.optional))
        if role := next((x for x in free if x not in names and _TYPES[x] == p.type.name), None):
            names[role] = p.name
        elif not p.has_default:
            raise ArgumentError(f"takes {p.type.name} {p.name}, for which Mitsuba has no value")
    if missing := [role for role in form.required if role not in names]:
        role = f"direction {missing[0]}" if missing[0] in ("wi", "wo") else missing[0]
        raise ArgumentError(f"has no {_TYPES[missing[0]]} parameter for the {role}")
    if "u3" in names and ("u1" in names or "u2" in names):
        raise ArgumentError("takes more than the three random numbers that Mitsuba draws")
    if "u2" in form.optional and "uv" in names and "u2" not in names and "u3" not in names:
        raise ArgumentError(
            "takes 'uv', which would be the texture coordinates, but no other float2 for the "
            "random numbers"
        )
    return names


class _Result(NamedTuple):
    first: int  # among the leaves of all outputs
    last: int
    type: str


def _results(function: sig.Function, form: Form) -> dict[str, _Result]:
    def count(type_: sig.Type) -> int:
        return len(leaves(function, sig.Variable("", type_)))

    result = function.result
    if len(form.results) == 1:
        ((role, allowed),) = form.results.items()
        if not result or result.name not in allowed:
            got = result.name if result else "nothing"
            raise ArgumentError(f"returns {got}, not {' or '.join(allowed[:2])}")
        return {role: _Result(0, count(result) - 1, result.name)}

    roles: dict[str, _Result] = {}

    def add(name: str, type_: sig.Type, first: int, is_field: bool = False) -> None:
        if isinstance(type_, sig.Struct) and not is_field:
            for member in type_.fields:
                add(member.name, member.type, first, True)
                first += count(member.type)
            return
        role = name.lower().replace("_", "")
        role = _SYNONYMS.get(role, role)
        if role not in form.results:
            known = ", ".join(form.results).replace("wo", "direction")
            raise ArgumentError(f"gives '{name}', which is none of {known}")
        if type_.name not in form.results[role]:
            raise ArgumentError(f"gives '{name}' as {type_.name}, not {form.results[role][0]}")
        if role in roles:
            raise ArgumentError(f"gives '{role}' twice")
        roles[role] = _Result(first, first + count(type_) - 1, type_.name)

    first = 0
    for p in outputs(function):
        if p.direction == "out":
            add(p.name, p.type, first)
        first += count(p.type)
    if result:
        colour = "weight" if "wo" in roles else "wo"
        unnamed = {"bool": "valid", "float3": colour, "float4": "weight"}
        if not isinstance(result, sig.Struct) and result.name not in unnamed:
            raise ArgumentError(f"returns {result.name}, not float3, bool or a struct")
        add(unnamed.get(result.name, ""), result, 0)
    if "wo" not in roles:
        raise ArgumentError("gives no direction")
    return roles
