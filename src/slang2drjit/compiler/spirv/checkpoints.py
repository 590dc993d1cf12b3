"""Mend the arrays in which Slang's reverse mode keeps the values of nested loops.

Each is declared with the outermost loop first, but indexed with the innermost loop first, so it
overruns unless all the loops have one bound. Its indices are put in reverse.
"""

from typing import NamedTuple

from .reader import ACCESS_CHAIN, VARIABLE, Function, Module, Type

_LOAD = 61
_COUNTER = "_pc"  # Slang's name for the number of a loop's trip


class _Element(NamedTuple):
    """What a pointer reaches through nothing but array indices."""

    array: int | tuple[Type, int]  # a variable, or a struct and the number of its member
    base: int
    indices: tuple[int, ...]


def order_indices(module: Module) -> None:
    found = {function: _elements(module, function) for function in module.functions.values()}
    depths: dict[int | tuple[Type, int], int] = {}
    for function, elements in found.items():
        counters = {
            words[1]
            for block in function.blocks.values()
            for opcode, words, _ in block
            if opcode == _LOAD and module.names.get(words[2]) == _COUNTER
        }
        for array, _, indices in elements.values():
            if len(indices) > depths.get(array, 1) and counters.issuperset(indices):
                depths[array] = len(indices)
    for function, elements in found.items() if depths else ():
        for block in function.blocks.values():
            for i, (opcode, words, _) in enumerate(block):
                if opcode != ACCESS_CHAIN or words[1] not in elements:
                    continue
                array, base, indices = elements[words[1]]
                if 0 < len(indices) <= depths.get(array, 0):
                    # Slang takes one step at a time. Now the last takes them all.
                    steps = indices[::-1] if len(indices) == depths[array] else ()
                    block[i] = block[i]._replace(words=(*words[:2], base, *steps))


def _elements(module: Module, function: Function) -> dict[int, _Element]:
    types = {id_: module.types.get(type_) for type_, id_ in function.parameters}
    elements: dict[int, _Element] = {}
    for opcode, words, _ in (i for block in function.blocks.values() for i in block):
        if opcode == VARIABLE:
            elements[words[1]] = _Element(words[1], words[1], ())
        elif opcode != ACCESS_CHAIN:
            continue
        elif len(words) == 4 and (pointer := types.get(words[2])) and pointer.kind == "pointer":
            whole = pointer.members[0]
            if whole.kind == "struct":
                member = module.globals[words[3]].words[2]
                elements[words[1]] = _Element((whole, member), words[1], ())
            elif whole.kind == "array" and (outer := elements.get(words[2])):
                elements[words[1]] = outer._replace(indices=(*outer.indices, words[3]))
        types[words[1]] = module.types.get(words[0])
    return elements
