"""Put a function's blocks in an order that has no jumps but loops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from .limits import MAX_LOOP_DEPTH, Malformed, Refusal
from .reader import ACCESS_CHAIN, BRANCH, BRANCH_IF, PHI, SWITCH, Function, Instruction

_WITHOUT_RESULT = {62, 63, 224, 225, *range(249, 256)}  # stores, barriers and terminators


@dataclass(eq=False)
class Cycle:
    """A loop, turned so that its test comes last: `test`, then while it passes, `body`.

    The body starts at `head` and ends with the test again. A loop with no test at its top has an
    empty one.
    """

    header: int
    head: int
    test: list[int | Cycle]
    body: list[int | Cycle]
    line: tuple[str, int]


@dataclass
class Flow:
    order: list[int | Cycle]
    chains: dict[int, Instruction]  # access chains; they are followed where they are used
    escaping: set[int] = field(default_factory=set)  # ids that outlive a trip of their loop


def switch_cases(instruction: Instruction, wide: bool) -> list[tuple[int, int]]:
    """The number and target of each case. A `wide` selector has numbers of two words."""
    words = instruction.words[2:]
    if wide:
        return [(words[i] | words[i + 1] << 32, words[i + 2]) for i in range(0, len(words), 3)]
    return [(words[i], words[i + 1]) for i in range(0, len(words), 2)]


def _successors(function: Function, label: int) -> list[int]:
    last = function.blocks[label][-1]
    if last.opcode == SWITCH:
        words = last.words[2:]
        narrow = len(words) % 2 == 0 and all(word in function.blocks for word in words[1::2])
        return [last.words[1], *(words[1::2] if narrow else words[2::3])]
    return list({BRANCH: last.words[:1], BRANCH_IF: last.words[1:3]}.get(last.opcode, ()))


def analyse(function: Function) -> Flow:
    successors = {label: _successors(function, label) for label in function.blocks}
    order = _reverse_postorder(next(iter(function.blocks)), successors)
    rank = {label: i for i, label in enumerate(order)}
    predecessors = defaultdict(list)
    for label in order:
        for target in successors[label]:
            predecessors[target].append(label)

    members: dict[int, set[int]] = {}
    for header in order:
        if pending := [p for p in predecessors[header] if rank[p] >= rank[header]]:
            inside = members[header] = {header}
            while pending:
                if (label := pending.pop()) not in inside:
                    if rank[label] < rank[header]:
                        raise Malformed("a loop has two entrances")
                    inside.add(label)
                    pending += predecessors[label]

    tests: set[int] = set()

    def nest(labels: list[int], depth: int, header: int = -1) -> list[int | Cycle]:
        if depth > MAX_LOOP_DEPTH:
            raise Refusal(f"its loops nest more than {MAX_LOOP_DEPTH} deep")
        items: list[int | Cycle] = []
        taken: set[int] = set()
        for label in labels:
            if label in members and label != header and label not in taken:
                taken |= members[label]
                items.append(cycle(label, [x for x in labels if x in members[label]], depth + 1))
            elif label not in taken:
                items.append(label)
        return items

    def cycle(header: int, labels: list[int], depth: int) -> Cycle:
        body = nest(labels, depth, header)
        lines = (i.line for x in labels for i in function.blocks[x] if i.line[1])
        line = next(lines, function.line)
        for i, label in enumerate(body[:-1]):
            if not isinstance(label, int) or not isinstance(head := body[i + 1], int):
                break
            if [t for t in successors[label] if t in members[header]] != [head]:
                break
            if len(successors[label]) > 1:
                tests.update(labels[: i + 1])
                return Cycle(header, head, body[: i + 1], body[i + 1 :] + body[: i + 1], line)
        return Cycle(header, header, [], body, line)

    instructions = (i for label in order for i in function.blocks[label])
    flow = Flow(nest(order, 0), {i.words[1]: i for i in instructions if i.opcode == ACCESS_CHAIN})
    if members:
        _find_escaping(function, flow, order, members, tests)
    return flow


def _find_escaping(
    function: Function, flow: Flow, order: list[int], members: dict[int, set[int]], tests: set[int]
) -> None:
    innermost = {label: inside for inside in members.values() for label in inside}
    reach = {  # the blocks in which an id still has the value that it was last given
        i.words[1]: {label} if label in tests else innermost[label]
        for label in innermost
        for i in function.blocks[label]
        if i.opcode not in _WITHOUT_RESULT and len(i.words) > 1
    }
    for label in order:
        for instruction in function.blocks[label]:
            words = instruction.words
            if instruction.opcode == PHI:
                uses = list(zip(words[2::2], words[3::2], strict=True))
            else:  # a literal that looks like an id does no harm
                uses = [(word, label) for word in words]
            seen = set()
            while uses:
                id_, user = use = uses.pop()
                if id_ in flow.chains and use not in seen:
                    seen.add(use)
                    uses += [(word, user) for word in flow.chains[id_].words[2:]]
                elif id_ in reach and user not in reach[id_]:
                    flow.escaping.add(id_)


def _reverse_postorder(entry: int, successors: dict[int, list[int]]) -> list[int]:
    order, seen, stack = [], {entry}, [(entry, list(successors[entry]))]
    while stack:
        pending = stack[-1][1]
        if not pending:
            order.append(stack.pop()[0])
        elif (target := pending.pop()) not in seen:
            seen.add(target)
            stack.append((target, list(successors[target])))
    return order[::-1]
