"""Make a shader's entry point an ordinary function, which a kernel of ours can call."""

import re
from collections.abc import Callable, Iterator, Sequence

from ..model import signature as sig
from .declarations import Declared

STAGE, THREADS = "S2DStage", "S2DThreads"  # see builtins/attributes.slang

# These act in the bodies of macros too, where engines often keep their attributes.
_STAGE = re.compile(r'(?<=[\[,])(\s*)[sS]hader(?=\s*\(\s*"\w+"\s*\)\s*[\],])')
_THREADS = re.compile(r"((?<![\w)])\[\s*|\"\s*\)\s*,\s*)(?:numthreads|NumThreads)(?=\s*\()")
# These describe a texture's format, and crash Slang as the argument of a struct of ours.
_NORMALISED = re.compile(r"\b[us]norm(?=\s+(?:float|half|min16float|vector))")
_SPECIALISED = re.compile(
    r"\[\[?(?:vk::constant_id\(\w+\)|vk::specialization_constant|SpecializationConstant)\]\]?"
    r"(\s*)(?:const\b)?"
)


def without_entry_points(text: str) -> str:
    """Slang would compile each one in every build. A specialisation constant keeps its value."""
    text = _THREADS.sub(rf"\1{THREADS}", _NORMALISED.sub(lambda found: " " * len(found[0]), text))
    return _SPECIALISED.sub(r"\1static const ", _STAGE.sub(rf"\1{STAGE}", text))


def supplied_values(
    parameters: Sequence[sig.Variable],
    written: Declared | None,
    of_field: Callable[[sig.Struct, str], str],
) -> Iterator[tuple[str, str, sig.Type]]:
    """Each parameter or field that has a semantic: its path, that semantic, and its type."""

    def visit(path: str, semantic: str, type_: sig.Type) -> Iterator[tuple[str, str, sig.Type]]:
        if semantic:
            yield path, semantic, type_
        elif isinstance(type_, sig.Struct):
            for field in type_.fields:
                yield from visit(f"{path}.{field.name}", of_field(type_, field.name), field.type)

    semantics = {p.name: p.semantic for p in written.parameters} if written else {}
    for parameter in parameters:
        yield from visit(parameter.name, semantics.get(parameter.name, ""), parameter.type)
