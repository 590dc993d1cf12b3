"""Turn the inline PTX that tensor-core code is made of into calls of include/host/ptx.h."""

import re

_STATEMENT = re.compile(
    r'\basm(?:\s+volatile)?\s*\((?P<text>(?:\s*"(?:\\.|[^"\\])*")+)(?P<operands>\s*:[^;]*?)\)\s*;'
)
_OPERAND = re.compile(r'"[=+]?[a-z]"\s*(\([^"]*\))')
_INSTRUCTIONS = {
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.(f16|f32)\.f16\.f16\.\1": r"mma_\1",
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.s32\.([su]8)\.\1\.s32": r"mma_\1",
    r"movmatrix\.sync\.aligned\.m8n8\.trans\.b16": "movmatrix",
    r"ld\.shared(?:\.v[24])?\.u(?:16|32)": "load_shared",
    r"st\.shared(?:\.v[24])?\.u(?:16|32)": "store_shared",
    r"cvta\.shared\.u64": "generic_address",
}
_LANE_ID = re.compile(r"mov\.u32 %0, %%?laneid;")
_ONE_INSTRUCTION = re.compile(r"([\w.]+) ((?:%\d+|[\[\]{}, ])*);(?:\\n)?")


def emulate(text: str) -> str:
    """Other `asm` statements stay as they are. Every line keeps its number."""
    return _STATEMENT.sub(_call, text) if "asm" in text else text


def _call(statement: re.Match[str]) -> str:
    ptx = "".join(re.findall(r'"((?:\\.|[^"\\])*)"', statement["text"])).strip()
    operands = [" ".join(operand.split()) for operand in _OPERAND.findall(statement["operands"])]
    lines = "\n" * statement[0].count("\n")
    if "\\\n" in statement[0]:  # inside a macro
        return statement[0]
    if _LANE_ID.fullmatch(ptx) and operands:
        return f"{operands[0]} = s2d::lane_id();{lines}"
    if found := _ONE_INSTRUCTION.fullmatch(ptx):
        numbers = list(map(int, re.findall(r"%(\d+)", found[2])))
        for pattern, name in _INSTRUCTIONS.items():
            if (known := re.fullmatch(pattern, found[1])) and 0 <= max(numbers, default=-1) < len(
                operands
            ):
                arguments = ", ".join(operands[number] for number in numbers)
                return f"s2d::ptx::{known.expand(name)}({arguments});{lines}"
    return statement[0]
