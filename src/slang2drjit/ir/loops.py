"""What can be proved of a loop: its counters, and a bound on its iterations."""

from .nodes import FALSE, INTEGERS, Carried, Loop, Value


def counters(loop: Loop) -> dict[Carried, int]:
    """The integers that move by a constant in every iteration that is followed by another."""
    facts = _conjuncts(loop.again)
    found = {}
    for variable in loop.carried:
        value = _given(variable.next, facts)
        if value.type in INTEGERS and value.op in ("add", "sub"):
            start, step = (_given(x, facts) for x in value.args)
            if start is variable.phi and step.known:
                found[variable] = step.data if value.op == "add" else -step.data
    return found


def bound(loop: Loop) -> int | None:
    if loop.again is FALSE:
        return 1
    facts = _conjuncts(loop.again)
    steps = {_given(x.next, facts): (x, step) for x, step in counters(loop).items() if step}
    bounds = [loop.bound] if loop.bound else []
    for test in (fact for fact in facts if fact.op in ("lt", "le")):
        low, high = (_given(x, facts) for x in test.args)
        counter, limit, sign = (low, high, 1) if high.known else (high, low, -1)
        if counter in steps and limit.known:
            variable, step = steps[counter]
            last = limit.data - sign * (test.op == "lt")
            if sign * step > 0 and (found := _iterations(variable.first, step, last)):
                bounds.append(found)
    return min(bounds, default=None)


def _iterations(first: Value, step: int, last: int) -> int | None:
    """Of a counter that goes no further than `last`, unless it could wrap round."""
    bits = int(first.type[1:])
    least = -(1 << bits - 1) if first.type[0] == "i" else 0
    if not first.known:
        return None
    if not all(least <= x + step < least + (1 << bits) for x in (first.data, last)):
        return None
    return max((last - first.data) // step, 0) + 1


def _conjuncts(condition: Value) -> set[Value]:
    found, pending = set(), [condition]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.args if value.op == "and" else ()
    return found


def _given(value: Value, facts: set[Value]) -> Value:
    """What a value is where all the facts hold."""
    while value.op == "select":
        condition = value.args[0]
        if condition in facts:
            value = value.args[1]
        elif any(fact.op == "not" and fact.args[0] is condition for fact in facts):
            value = value.args[2]
        else:
            break
    return value
