"""Mend a fault in Slang's reverse mode.

For reads `a[i]` and `a[j]`, Slang stores their gradients into a zeroed array, so where `i == j` one
is lost. Such stores are turned into additions.
"""

from collections import defaultdict

from .reader import ACCESS_CHAIN, CALL, VARIABLE, Function, Module

LOAD, STORE = 61, 62
STORE_SUM = -1  # an opcode of our own
_ID_OPERANDS = {79: slice(2, 4), 81: slice(2, 3), 82: slice(2, 4), 12: slice(4, None)}


def mend(module: Module) -> Module:
    for function in module.functions.values():
        if function.name.startswith("s_bwdProp"):
            _sum_gradients(function)
    return module


def _sum_gradients(function: Function) -> None:
    instructions = [i for block in function.blocks.values() for i in block]
    roots: dict[int, int] = {}
    for opcode, words, _ in instructions:
        if opcode == ACCESS_CHAIN:
            roots[words[1]] = roots.get(words[2], words[2])
    gradients = _gradients(function, roots)
    for block in function.blocks.values():
        zeroed: set[int] = set()  # only zero can start a gradient without being one
        for i, (opcode, words, _) in enumerate(block):
            if opcode == LOAD:
                zeroed.discard(words[2])
            elif opcode == STORE and words[0] not in roots:
                (zeroed.discard if words[1] in gradients else zeroed.add)(words[0])
            elif opcode == STORE and roots[words[0]] in zeroed and words[1] in gradients:
                block[i] = block[i]._replace(opcode=STORE_SUM)


def _gradients(function: Function, roots: dict[int, int]) -> set[int]:
    """What depends on the gradients that come in: all parameters but the first, the context."""
    users: dict[int, list[int]] = defaultdict(list)
    variables = {i.words[1] for i in next(iter(function.blocks.values())) if i.opcode == VARIABLE}
    for opcode, words, _ in (i for block in function.blocks.values() for i in block):
        if opcode == STORE:
            users[words[1]].append(roots.get(words[0], words[0]))
        elif opcode < 249 or opcode > 255:  # not a terminator
            outputs = [x for x in words[4:] if opcode == CALL and x in variables]
            for word in words[_ID_OPERANDS.get(opcode, slice(2, None))]:
                users[word] += (words[1], *outputs)
    pending = [id_ for _, id_ in function.parameters[1:]]
    found = set(pending)
    while pending:
        new = set(users[pending.pop()]) - found
        found |= new
        pending += new
    return found
