"""Read the calls and the types of variables from the IR that Slang prints for checked source."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

FLAGS = ("-dump-ir", "-g1")

_MODULE = re.compile(r"^### LOWER-TO-IR:$(.*?)^###$", re.M | re.S)
_INSTRUCTION = re.compile(
    r"""^(?P<head>(?:\t*\[.*\n)*) (?P<indent>\t*)
      (?: (?P<kind>generic|func|struct)\ (?P<id>%\w+)\t.*
        | witness_table_entry\((?P<key>%\w+),(?:specialize\()*(?P<witness>%\w+)
        | DebugLine\(%\w+,\ (?P<line>\d+)\ :\ UInt,\ \d+\ :\ UInt,\ (?P<column>\d+)
        | (?:(?:@\w+\ )?let\ \ (?P<result>%\w+)\t:\ (?P<type>.*)\t=\ )?
          (?P<operation>call\ |lookupWitness\(|specialize\(|(?<=\t=\ )) (?P<operands>.*) )""",
    re.M | re.VERBOSE,
)
_NAME = re.compile(r'\[nameHint\("(.*)"\)\]')
_LINKED = re.compile(r'\[(?:im|ex)port\("(.*)"\)\]')
_LOCATION = re.compile(r"\[DebugLocation\(%\w+, (\d+)")
_ID = re.compile(r"%\w+")
_PRIMAL = re.compile(r"get_field(?:_addr)?\(%\w+, (%primal\d*)\)")
_ELEMENT = re.compile(r"(?:\w+\()*(%?\w+)")
_SCALARS = {"Half": "half", "Float": "float", "Double": "double"}


class Symbol(NamedTuple):
    linked: str  # the same in every module
    name: str
    is_required: bool = False  # by an interface


class Function(NamedTuple):
    """Or a requirement of an interface, once for each function that meets it, which it calls."""

    linked: str
    line: int
    calls: list[tuple[tuple[int, int], Symbol]]  # with the line and column of each one's statement
    lines: list[int]
    types: dict[str, set[str]]  # by variable, the last name of its type or its elements' type


class _Body(NamedTuple):
    """With identifiers, which may be defined further on."""

    function: Function
    calls: list[tuple[tuple[int, int], str]]
    variables: list[tuple[str, str]]


PRIMAL = Symbol(".primal", "")  # reading that field of a view counts as a call of this


def read(dump: str) -> list[Function]:
    return [function for module in _MODULE.findall(dump) for function in _functions(module)]


def _functions(module: str) -> Iterator[Function]:
    symbols: dict[str, Symbol] = {}
    aliases: dict[str, str] = {}
    bodies: list[_Body] = []
    witnesses: list[tuple[str, str]] = []
    body = _Body(Function("", 0, [], [], {}), [], [])
    outermost, linked, is_own, place = "", "", False, (0, 0)
    for found in _INSTRUCTION.finditer(module):
        head, operation = found["head"], found["operation"]
        name = re.split(r"\.(?![gs]et$)", _first(_NAME, head))[-1]
        if found["kind"]:
            if not found["indent"]:
                outermost, linked = found["id"], _first(_LINKED, head)
                is_own = "[import(" not in head
            symbols[outermost] = symbols[found["id"]] = Symbol(linked or outermost, name)
            if found["kind"] == "func" and not found[0].endswith(";"):
                place = int(_first(_LOCATION, head) or 0), 0
                body = _Body(Function(linked or outermost, place[0], [], [], {}), [], [])
                bodies += [body] * is_own
        elif found["key"]:
            witnesses.append((found["key"], found["witness"]))
        elif found["line"]:
            place = int(found["line"]), int(found["column"])
            body.function.lines.append(place[0])
        elif operation == "call ":
            body.calls.append((place, _first(_ID, found["operands"])))
        elif field := _PRIMAL.fullmatch(found["operands"]):
            body.calls.append((place, field[1]))
        elif operation and (used := _ID.findall(found["operands"])):
            aliases[found["result"]] = used[-1 if operation == "lookupWitness(" else 0]
        elif found["operands"] == "key":
            key = Symbol(_first(_LINKED, head), name, True)
            is_primal = name == "primal" and "DiffTensorView" in key.linked
            symbols[found["result"]] = PRIMAL if is_primal else key
        if name and found["result"] and found["indent"]:
            body.variables.append((name, _first(_ELEMENT, found["type"])))

    def symbol(id_: str) -> Symbol:
        while id_ in aliases:
            id_ = aliases[id_]
        return symbols.get(id_, Symbol(id_, ""))

    for required, witness in witnesses:
        yield Function(symbol(required).linked, 0, [((0, 0), symbol(witness))], [], {})
    for function, calls, variables in bodies:
        types = defaultdict(set)
        for name, element in variables:
            types[name].add(_SCALARS.get(element) or symbol(element).name)
        yield function._replace(calls=[(at, symbol(id_)) for at, id_ in calls], types=dict(types))


def _first(pattern: re.Pattern[str], text: str) -> str:
    return found[found.lastindex or 0] if (found := pattern.search(text)) else ""
