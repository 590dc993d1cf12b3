"""Find and avoid a fault in how Slang leaves SSA form, which gives wrong derivatives.

A derivative holds a vector, array or struct that was partly assigned in a variable. Where paths
join, Slang may overwrite that variable before it has passed the value on. Only its IR shows this,
straight after that step. The cure is a call on each side of every such assignment. That costs
copies, so it goes only where it is needed.
"""

import re
from collections.abc import Iterator

from ..outline import Definition, Outline
from ..tokens import Edit
from .places import Places
from .program import Program
from .shields import around, changed, owned, statements

DUMP_FLAGS = ("-dump-ir-after", "eliminatePhis")
DUMP = re.compile(r"^### AFTER eliminatePhis:$.*?^###$", re.M | re.S)

_FUNCTION = re.compile(r"^((?:\[.*\n)*)func %.*\n\{\n((?:.*\n)*?)\}$", re.M)
_VARIABLE = re.compile(r"let  (%\w+)\t.*= var$", re.M)
_PART = re.compile(r"= (?:getElementPtr|get_field_addr)\((%\w+),")
_LOAD = re.compile(r"\tlet  (%\w+)\t.*= load\((%\w+)\)")
_STORE = re.compile(r"\tstore\((%\w+), (.*)\)")


class Clobbered(Exception):
    """Its arguments name the functions in Slang's IR that have the fault."""


def check(dump: str) -> None:
    found = [head for head, body in _FUNCTION.findall(dump) if _has_clobber(body)]
    if found:
        raise Clobbered(*re.findall(r'nameHint\("(.*)"\)', "".join(found)))


def _has_clobber(body: str) -> bool:
    """Among the copies that end a block, one reads a variable that an earlier one has set."""
    variables = set(_VARIABLE.findall(body))
    passed = set(re.findall(r"%\w+", " ".join(re.findall(r"\bcall .*", body))))
    suspects = variables.intersection(_PART.findall(body)) - passed
    overwritten: set[str] = set()
    sources: dict[str, str] = {}  # by loaded value, its variable
    stale: set[str] = set()
    found = False
    for line in body.splitlines() if suspects else ():
        if load := _LOAD.fullmatch(line):
            sources[load[1]] = load[2]
            stale |= {load[1]} if load[2] in overwritten else set()
        elif (store := _STORE.fullmatch(line)) and store[1] in variables:
            found |= store[2] in stale
            if store[1] in suspects and sources.get(store[2]) != store[1]:
                overwritten.add(store[1])
        elif found and line.startswith(("\tunconditionalBranch(", "\tloop(")):
            return True
        elif not (line.startswith("\t[") or _VARIABLE.search(line)):
            overwritten, stale, found = set(), set(), False
    return False


def is_named(definition: Definition, names: tuple[str, ...]) -> bool:
    return any(re.search(rf"[_.]{re.escape(definition.label)}\b", name) for name in names)


def shield_assignments(
    program: Program, outline: Outline, definition: Definition
) -> Iterator[Edit]:
    """Puts `x = s2d_same(x);` around each statement that may assign to a part of `x`."""
    places = Places(program, outline, definition)
    for start, end in statements(outline, definition.body + 1, definition.end):
        # A bare name that is not declared here may be a field, and so a part of `this`.
        roots = [
            root
            for root, is_part in changed(program, outline, start, end)
            if is_part or places.is_member(root) or not places.root(root)
        ]
        if names := owned(places, roots):
            yield from around(outline, start, end, names, before=True)
