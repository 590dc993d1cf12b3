"""Count the trips of loops, by running their integer arithmetic as far as it is constant.

The count sizes the tape of reverse mode. On the way, a check that passes in every trip turns out
to be a constant, and so costs nothing.
"""

from typing import Any

from .ir import FLOATS, Loop, Program, Value, walk
from .operations import COMPARISONS, OPERATIONS, fold

MAX_TRIPS = 4096
_MAX_WORK = 400_000  # operations, for each loop


def count_trips(program: Program) -> dict[Value, bool]:
    """Sets the `bound` of loops. Returns the comparisons that always come out the same."""
    facts: dict[Value, bool] = {}
    for node in walk(program.body):
        if isinstance(node, Loop):
            facts |= _simulate(node)
    return facts


def _simulate(loop: Loop) -> dict[Value, bool]:
    known = {v.phi: v.first.data for v in loop.carried if v.first.op == "const"}
    steps, reachable = [], set(known)
    for node in walk(loop.body):
        if isinstance(node, Value) and not node.length and OPERATIONS[node.op].fold:
            chosen = node.op == "select" and node.type not in FLOATS
            if chosen or any(x in reachable for x in node.args):
                reachable.add(node)
                steps.append(node)
    seen: dict[Value, set[Any]] = {step: set() for step in steps if step.op in COMPARISONS}
    for trip in range(min(MAX_TRIPS, _MAX_WORK // (len(steps) + 1))):
        _run(steps, known)
        for test, outcomes in seen.items():
            if all(_get(known, condition) is not False for condition in test.when):
                outcomes.add(known.get(test))
        if _get(known, loop.again) is False:
            loop.bound = trip + 1
            return {test: x.pop() for test, x in seen.items() if x in ({True}, {False})}
        if not any(test in known for test in seen) or trip > (loop.declared_bound or MAX_TRIPS):
            break
        assume(known, loop.again, True)  # only the lanes that go on matter from here
        _run(steps, known)
        known = {v.phi: x for v in loop.carried if (x := _get(known, v.next)) is not None}
    return {}


def _get(known: dict[Value, Any], value: Value) -> Any:
    return value.data if value.known else known.get(value)


def _run(steps: list[Value], known: dict[Value, Any]) -> None:
    for step in steps:
        if step in known:
            continue
        numbers = [_get(known, x) for x in step.args]
        if step.op == "select":
            condition, a, b = numbers
            result = (a if a == b else None) if condition is None else a if condition else b
        elif None not in numbers:
            result = fold(
                step.op, step.type, [(x.type, n) for x, n in zip(step.args, numbers, strict=True)]
            )
        elif step.type == "bool" and step.op in ("and", "or") and (step.op == "or") in numbers:
            result = step.op == "or"
        else:
            continue
        if result is not None:
            known[step] = result


def assume(known: dict[Value, Any], condition: Value, outcome: bool) -> None:
    pending, done = [(condition, outcome)], set()
    while pending:
        condition, outcome = pending.pop()
        if condition in done:
            continue
        done.add(condition)
        known[condition] = outcome
        if condition.op == "not":
            pending.append((condition.args[0], not outcome))
        elif condition.op == ("and" if outcome else "or"):
            pending += [(x, outcome) for x in condition.args]
