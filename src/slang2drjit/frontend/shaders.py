"""Make a shader's entry point an ordinary function, which a kernel of ours can call."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..model import signature as sig
from .declarations import Declared

STAGE, THREADS = "S2DStage", "S2DThreads"  # see builtins/attributes.slang
CBUFFER = "SLANG_ParameterGroup_"  # starts the name of the struct that Slang makes of one

# These act in the bodies of macros too, where engines often keep their attributes.
_STAGE = re.compile(r'(?<=[\[,])(\s*)[sS]hader(?=\s*\(\s*"\w+"\s*\)\s*[\],])')
_THREADS = re.compile(r"((?<![\w)])\[\s*|\"\s*\)\s*,\s*)(?:numthreads|NumThreads)(?=\s*\()")
# These describe a texture's format, and crash Slang as the argument of a struct of ours.
_NORMALISED = re.compile(r"\b[us]norm(?=\s+(?:float|half|min16|vector))")
_TEXTURE_BUFFER = re.compile(r"\btbuffer(?=\s+\w+\s*[:{])")  # Slang has none in CUDA
# Slang would wrap such a variable in a constant buffer of its own.
_PUSHED = re.compile(
    r"\[\[(?:vk::)?push_constant\]\]|(?<!\w)\[(?:vk::)?push_constant\]|\blayout\(push_constant\)"
)
# HLSL's older name for one. With no register, it may be a type of the user's.
_SAMPLER = re.compile(r"\bsampler(?=\s+\w+\s*:\s*register\b)")
_SPECIALISED = re.compile(
    r"\[\[?(?:vk::constant_id\(\w+\)|vk::specialization_constant|SpecializationConstant)\]\]?"
    r"(\s*)(?:const\b)?"
)


def as_plain_code(text: str) -> str:
    """Slang would compile each entry point in every build.

    A specialisation constant keeps the value that it is declared with.
    """
    for ignored in (_NORMALISED, _PUSHED):
        text = ignored.sub(lambda found: " " * len(found[0]), text)
    text = _SAMPLER.sub("SamplerState", text)
    text = _THREADS.sub(rf"\1{THREADS}", _TEXTURE_BUFFER.sub("cbuffer", text))
    return _SPECIALISED.sub(r"\1static const ", _STAGE.sub(rf"\1{STAGE}", text))


def supplied_values(
    parameters: Sequence[sig.Variable],
    written: Declared | None,
    fields: Callable[[sig.Struct], Iterable[tuple[sig.Variable, str]]],
) -> Iterator[tuple[str, str, sig.Type]]:
    """Each part of the parameters that have a semantic in them: its path, semantic and type."""

    def visit(path: str, semantic: str, type_: sig.Type) -> Iterator[tuple[str, str, sig.Type]]:
        if semantic or not isinstance(type_, sig.Struct):
            yield path, semantic, type_
        else:
            for field, own in fields(type_):
                yield from visit(f"{path}.{field.name}", own, field.type)

    semantics = {p.name: p.semantic for p in written.parameters} if written else {}
    for parameter in parameters:
        parts = [*visit(parameter.name, semantics.get(parameter.name, ""), parameter.type)]
        yield from parts if any(semantic for _, semantic, _ in parts) else ()
