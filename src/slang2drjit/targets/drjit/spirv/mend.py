"""Mend faults in Slang's reverse mode.

For reads `a[i]` and `a[j]`, Slang stores their gradients into a zeroed array, so where `i == j` one
is lost. Such stores are turned into additions.
"""

from collections import defaultdict
from collections.abc import Iterable

from .limits import Refusal
from .reader import ACCESS_CHAIN, CALL, PHI, VARIABLE, Function, Instruction, Module, Type

LOAD, STORE, _EXTRACT = 61, 62, 81
_CONSTANTS, _COMPOSITES = (43, 46), (44, 80)
_GIVE_ARRAYS = (VARIABLE, ACCESS_CHAIN, LOAD, _EXTRACT, CALL, PHI)
STORE_SUM = -1  # an opcode of our own
_ID_OPERANDS = {79: slice(2, 4), 81: slice(2, 3), 82: slice(2, 4), 12: slice(4, None)}


def mend(module: Module) -> Module:
    constants = _zeros(module.globals.values(), set())
    nested = {id_ for id_, t in module.types.items() if _is_nested(t)}
    for function in module.functions.values():
        if nested:
            _refuse_rows(module, function, nested)
        if function.name.startswith("s_bwdProp"):
            _sum_gradients(function, constants, _gradient_places(module, function))
    return module


def _is_nested(type_: Type) -> bool:
    """Whether it holds, or points to, the values of nested loops."""
    array = type_.members[0] if type_.kind == "pointer" else type_
    return array.per_trip and array.members[0].per_trip


def _refuse_rows(module: Module, function: Function, nested: set[int]) -> None:
    """The reader has swapped the axes of such arrays, so a row no longer has its declared type."""
    instructions = [i for block in function.blocks.values() for i in block]
    results = [i.words[:2] for i in instructions if i.opcode in _GIVE_ARRAYS]
    arrays = {id_ for type_, id_ in (*function.parameters, *results) if type_ in nested}
    rows = {i.words[1] for i in instructions if i.opcode == ACCESS_CHAIN and i.words[2] in arrays}
    for opcode, words, _ in instructions:
        is_part = opcode in (LOAD, _EXTRACT) and words[2] in (rows if opcode == LOAD else arrays)
        if is_part and module.types[words[0]].per_trip:
            raise Refusal("Slang's reverse mode misplaces the values of its nested loops")


def _zeros(instructions: Iterable[Instruction], known: set[int]) -> set[int]:
    """A call with no arguments counts, since that is how Slang makes a struct's or array's zero."""
    found = set(known)
    for opcode, words, _ in instructions:
        if (
            (opcode in _CONSTANTS and not any(words[2:]))
            or (opcode in _COMPOSITES and found.issuperset(words[2:]))
            or (opcode == CALL and len(words) == 3)
        ):
            found.add(words[1])
    return found


def _gradient_places(module: Module, function: Function) -> set[int]:
    """The parameters and variables that are not the context of a call, which holds its values."""
    variables = [i.words[:2] for i in next(iter(function.blocks.values())) if i.opcode == VARIABLE]
    found = set()
    for type_id, id_ in (*function.parameters, *variables):
        type_ = module.types[type_id]
        if (type_.members[0] if type_.kind == "pointer" else type_) not in module.contexts:
            found.add(id_)
    return found


def _sum_gradients(function: Function, constants: set[int], places: set[int]) -> None:
    instructions = [i for block in function.blocks.values() for i in block]
    zeros = _zeros(instructions, constants)
    roots: dict[int, int] = {}
    for opcode, words, _ in instructions:
        if opcode == ACCESS_CHAIN:
            roots[words[1]] = roots.get(words[2], words[2])
    gradients = _gradients(function, roots, places)
    for block in function.blocks.values():
        zeroed: set[int] = set()
        summed: set[int] = set()  # a later term may be a plain zero, which must not replace these
        for i, (opcode, words, _) in enumerate(block):
            if opcode == LOAD:
                zeroed.discard(words[2])
            elif opcode == STORE and words[0] not in roots:
                (zeroed.add if words[1] in zeros else zeroed.discard)(words[0])
                summed.discard(words[0])
            elif opcode == STORE:
                root = roots[words[0]]
                if root in zeroed and (words[1] in gradients or root in summed):
                    block[i] = block[i]._replace(opcode=STORE_SUM)
                    summed.add(root)


def _gradients(function: Function, roots: dict[int, int], places: set[int]) -> set[int]:
    """What depends on the gradients that come in."""
    users: dict[int, list[int]] = defaultdict(list)
    for opcode, words, _ in (i for block in function.blocks.values() for i in block):
        if opcode == STORE:
            users[words[1]].append(roots.get(words[0], words[0]))
        elif opcode < 249 or opcode > 255:  # not a terminator
            outputs = [x for x in words[3:] if opcode == CALL and x in places]
            for word in words[_ID_OPERANDS.get(opcode, slice(2, None))]:
                users[word] += (words[1], *outputs)
    pending = [id_ for _, id_ in function.parameters if id_ in places]
    found = set(pending)
    while pending:
        new = set(users[pending.pop()]) - found
        found |= new
        pending += new
    return found
