"""Find and avoid a fault in how Slang leaves SSA form, which gives wrong derivatives.

A derivative holds a vector, array or struct that was partly assigned in a variable. Where paths
join, Slang may overwrite that variable before it has passed the value on. Only its IR shows this,
straight after that step. The cure is a call on each side of every such assignment. That costs
copies, so it goes only where it is needed.
"""

import re
from collections.abc import Iterator

from ..tokens import Edit
from .outline import Definition, Outline, declared_name
from .program import Program

DUMP_FLAGS = ("-dump-ir-after", "eliminatePhis")
DUMP = re.compile(r"^### AFTER eliminatePhis:$.*?^###$", re.M | re.S)

_FUNCTION = re.compile(r"^((?:\[.*\n)*)func %.*\n\{\n((?:.*\n)*?)\}$", re.M)
_VARIABLE = re.compile(r"let  (%\w+)\t.*= var$", re.M)
_PART = re.compile(r"= (?:getElementPtr|get_field_addr)\((%\w+),")
_LOAD = re.compile(r"\tlet  (%\w+)\t.*= load\((%\w+)\)")
_STORE = re.compile(r"\tstore\((%\w+), (.*)\)")
_ASSIGNS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}
_NOT_TYPES = {"return", "else", "do", "case", "no_diff"}
_NOT_COPIED = re.compile(r"\b(?:let|const|static|groupshared|Ptr)\b|View\b|Buffer\b|\*")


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
    words, tokens = outline.words, outline.tokens
    owners = _owners(outline, definition)
    for start, end in _statements(outline, definition.body + 1, definition.end):
        changed = _changed(program, outline, start, end)
        # A bare name that is not declared here may be a field, and so a part of `this`.
        roots = [root for root, is_part in changed if is_part or root not in owners]
        if names := sorted({name for root in roots if (name := owners.get(root, owners[""]))}):
            shield = "".join(f" {name} = s2d_same({name});" for name in names)
            opening, closing = ("", "") if words[start - 1] in ";{}" else ("{", "}")
            yield tokens[start].start, tokens[start].start, f"{opening}{shield} "
            after = "" if words[start] == "return" else shield
            yield tokens[end].end, tokens[end].end, after + closing


def _owners(outline: Outline, definition: Definition) -> dict[str, str]:
    """By name, the variable to shield, if any. The entry for "" covers fields and globals."""
    words = outline.words
    changes_this = "mutating" in definition.attributes or definition.label in ("__init", "set")
    owners = {"": "this" * changes_this}
    declarations = outline.parameters(definition)
    for start, end in _statements(outline, definition.body + 1, definition.end):
        first, *others = outline.items(start, end) or [[]]
        head = first[: first.index("[", 1)] if "[" in first[1:] else first
        is_typed = len(head) > 1 and all(re.fullmatch(r"\w+|[<.:*]|::", word) for word in head)
        if is_typed and head[-2] not in (".", "::") and words[start] not in _NOT_TYPES:
            declarations += [head, *([*head[:-1], *item] for item in others)]
    for declaration in declarations:
        name = declared_name(declaration)
        owners[name] = "" if _NOT_COPIED.search(" ".join(declaration)) else owners.get(name, name)
    return owners


def _statements(outline: Outline, index: int, end: int) -> Iterator[tuple[int, int]]:
    """The first token and the `;` of each simple statement."""
    words = outline.words
    while index < end:
        if words[index] in ("{", "}", ";", "else", "do"):
            index += 1
        elif words[index] in ("if", "for", "while", "switch", "["):
            index = outline.after(index + (words[index] != "["))
        elif words[index] in ("case", "default") or words[index + 1] == ":":
            while index < end and words[index] != ":":
                index = outline.after(index)
            index += 1
        else:
            start = index
            while index < end and words[index] != ";":
                index = outline.after(index)
            if index < end:
                yield start, index


def _changed(
    program: Program, outline: Outline, start: int, end: int
) -> Iterator[tuple[str, bool]]:
    """The first name of each place that a statement may change, and whether more follows it."""
    words = outline.words
    callees = (found for word in words[start:end] for found in program.by_name.get(word, ()))
    changes_arguments = "sincos" in words[start:end] or any(
        "mutating" in callee.attributes
        or any({"out", "inout"} & set(item) for item in owner.parameters(callee))
        for owner, callee in callees
    )
    for index in range(start, end):
        if outline.tokens[index].kind != "name" or words[index - 1] in (".", "::"):
            continue
        past = index + 1
        while words[past] in (".", "["):
            past = past + 2 if words[past] == "." else outline.after(past)
        is_declared = outline.tokens[index - 1].kind == "name" or words[index - 1] == ">"
        if is_declared and index > start and words[index - 1] not in _NOT_TYPES:
            continue
        is_changed = words[past] in _ASSIGNS or words[index - 1] in ("++", "--")
        if is_changed or (changes_arguments and words[past] in ("(", ",", ")")):
            yield words[index], past > index + 1
