"""Read a Slang struct as a BSDF: what its fields are, and how to call each of its methods."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..model import signature as sig
from ..model.errors import ArgumentError
from ..runtime.functions.function import SlangFunction
from ..runtime.values.structs import StructValue

_SHAPES = {
    "eval": "float3 eval(float3 wi, float3 wo)",
    "pdf": "float pdf(float3 wi, float3 wo)",
    "sample": "float3 sample(float3 wi, float u1, float2 u2)",
}
# Any method may ask for these, by name.
_EXTRAS = {"uv": "float2", "position": "float3", "adjoint": "bool"}
_RANDOM = {"float": "u1", "float2": "u2", "float3": "u3"}
# What `sample` can give, and the other names that it goes by.
_RESULTS = {"wo": ("float3",), "weight": ("float3", "float"), "pdf": ("float",)}
_RESULTS |= {"eta": ("float",), "delta": ("bool",), "valid": ("bool",)}
_SYNONYMS = {"wi": "wo", "dir": "wo", "direction": "wo", "isdelta": "delta", "isvalid": "valid"}


@dataclass(frozen=True)
class Method:
    name: str
    arguments: dict[str, str]  # the role of each parameter
    results: dict[str, tuple[int, str]]  # where each role comes back: which output, which field

    def __call__(self, material: StructValue, given: dict[str, Any]) -> dict[str, Any]:
        named = {name: given[role] for name, role in self.arguments.items()}
        found = getattr(material, self.name)(**named)
        found = found if isinstance(found, tuple) else (found,)
        return {
            role: getattr(found[i], field) if field else found[i]
            for role, (i, field) in self.results.items()
        }


def fields(struct: sig.Struct, prefix: str = "") -> Iterator[tuple[str, sig.Type]]:
    """Each property's name and type. Mitsuba allows no dot in a name, so `_` joins nested ones."""
    for field in struct.fields:
        if isinstance(field.type, sig.Struct):
            yield from fields(field.type, f"{prefix}{field.name}_")
        else:
            yield prefix + field.name, field.type


def assemble(struct: sig.Struct, values: Iterator[Any]) -> dict[str, Any]:
    """The reverse of `fields`."""
    return {
        f.name: assemble(f.type, values) if isinstance(f.type, sig.Struct) else next(values)
        for f in struct.fields
    }


def find_method(cls: type[StructValue], name: str) -> Method:
    struct, function = cls._slang_type.name, getattr(cls, name, None)
    if not isinstance(function, SlangFunction) or not function._declared:
        problem = "generic" if isinstance(function, SlangFunction) else "missing"
        raise ArgumentError(
            f"{struct} cannot be a BSDF: its method '{name}' is {problem}. Declare {_SHAPES[name]}."
        )
    problems = []
    for declared in function._declared:
        try:
            return Method(name, _arguments(declared), _results(declared))
        except ArgumentError as error:
            problems.append(f"{declared.location}: {declared.full_name}() {error}.")
    raise ArgumentError(
        f"{struct} cannot be a BSDF: {' '.join(problems)} "
        f"Declare {_SHAPES[name]}, or another of the forms in docs/mitsuba.md."
    )


def _arguments(function: sig.Function) -> dict[str, str]:
    """Directions go by position, since renderers disagree on which of them is called `wi`."""
    roles: dict[str, str] = {}
    directions = ["wi"] if function.name == "sample" else ["wi", "wo"]
    for p in function.parameters:
        if p.name == "this" or p.direction == "out":
            continue
        if p.direction == "inout":
            raise ArgumentError(f"has an inout parameter, '{p.name}'")
        role = _RANDOM.get(p.type.name) if function.name == "sample" else None
        if _EXTRAS.get(p.name) == p.type.name:
            roles[p.name] = p.name
        elif directions and p.type.name == "float3":
            roles[p.name] = directions.pop(0)
        elif p.has_default:
            continue
        elif role and {role, "u3"}.isdisjoint(roles.values()):
            if role == "u3" and {"u1", "u2"} & set(roles.values()):
                raise ArgumentError("takes more than the three random numbers that Mitsuba draws")
            roles[p.name] = role
        else:
            raise ArgumentError(f"takes {p.type.name} {p.name}, for which Mitsuba has no value")
    if directions:
        raise ArgumentError(f"has no float3 parameter for the direction {directions[0]}")
    if function.name == "sample" and "uv" in roles and not {"u2", "u3"} & set(roles.values()):
        raise ArgumentError(
            "takes 'uv', which would be the texture coordinates, but no other float2 for the "
            "random numbers"
        )
    return roles


def _results(function: sig.Function) -> dict[str, tuple[int, str]]:
    result, written = function.result, [p for p in function.parameters if p.direction == "out"]
    if function.name != "sample":
        allowed = _RESULTS["pdf" if function.name == "pdf" else "weight"]
        if not result or result.name not in allowed:
            got = result.name if result else "nothing"
            raise ArgumentError(f"returns {got}, not {' or '.join(allowed)}")
        return {function.name: (0, "")}

    roles: dict[str, tuple[int, str]] = {}

    def add(name: str, type_: sig.Type, output: int, field: str = "") -> None:
        if isinstance(type_, sig.Struct) and not field:
            for member in type_.fields:
                add(member.name, member.type, output, member.name)
            return
        role = name.lower().replace("_", "")
        role = _SYNONYMS.get(role, role)
        if role not in _RESULTS:
            raise ArgumentError(f"gives '{name}', which is none of {', '.join(_RESULTS)}")
        if type_.name not in _RESULTS[role]:
            raise ArgumentError(f"gives '{name}' as {type_.name}, not {_RESULTS[role][0]}")
        if roles.setdefault(role, (output, field)) != (output, field):
            raise ArgumentError(f"gives '{role}' twice")

    for output, p in enumerate(written, bool(result)):
        add(p.name, p.type, output)
    if result:
        unnamed = {"bool": "valid", "float3": "weight" if "wo" in roles else "wo"}
        if not isinstance(result, sig.Struct) and result.name not in unnamed:
            raise ArgumentError(f"returns {result.name}, not float3, bool or a struct")
        add(unnamed.get(result.name, ""), result, 0)
    if "wo" not in roles:
        raise ArgumentError("gives no direction 'wo'")
    return roles
