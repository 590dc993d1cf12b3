"""What can be told of generated functions from their text: markers, callees and side effects."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..markers.shells import RESULT, THIS
from .expressions import Node
from .syntax import Code, Definition
from .types import stem

CONTEXT = re.compile(r"KernelContext_\d+")
TARGET = re.compile(r"\w*_s2dcall\d+_\d+")  # the function through which a shell calls its target
NAMES_KEEPER = re.compile(r"s2d_has_rules_\d+|\w*_s2dlink\w+")
ACTIVE_MASK = "WaveGetActiveMask"
PORTS = {"s2d_get", "s2d_put", "s2d_keep", "s2d_fetch"}
SMALL_INTEGER = re.compile(r"\b(?:u?int(?:8|16)_t|uchar|ushort|short)\b")
BARRIER = re.compile(r"__syncthreads\w*|__syncwarp|\bba(?:r|rrier)\.\w+")
_SLANGS_DERIVATIVE = re.compile(r"s_(?:fwd|bwdProp|apply|remat)_|_S\d+$")
_OF_A_PROBE = re.compile(
    r"(?:s_\w+_)?s2d_\w+|\w*_s2dprobe\d+|(?!s_)\w*_s2drule|_S\d+|\w*d(?:zero|add)"
)
_HARMLESS = re.compile(
    r"[FIU]\d+_\w+|make\w+|_slang_(?:vector|select|fmod)\w*|slang_bit_cast|sizeof|load|Load\w*"
    r"|u?(?:int|char|short|longlong)\w*|float|double|bool|__half\w*|__float2half|__u?short_as_half"
    r"|s2d_(?:head|rule|rule_end|bound|mute|pause|touch|blank|get|put|keep|fetch|phase|mlp_forward|memory)"
    r"|RWStructuredBuffer|GetDimensions|data_ptr|_getLane\w+"
)


class Parameter(NamedTuple):
    port: int  # its place in the source; THIS for `this`
    direction: str  # in, out or inout
    no_diff: bool
    is_pointer: bool  # in the source, as opposed to being passed by address


class Head(NamedTuple):
    """What `markers/shells.py` wrote at the top of a function."""

    name: str
    flags: frozenset[str]
    parameters: list[Parameter | None]  # by parameter in C++; None for those that Slang adds


def is_harmless(name: str) -> bool:
    """Of a function of C++: whether it changes nothing but what its arguments point to."""
    return bool(_HARMLESS.fullmatch(name))


def callee(node: Node) -> str:
    return node.children[0].text if node.kind == "call" else ""


def follows_lanes(node: Node) -> bool:
    """The votes that Slang adds for its masks have bare arguments, unlike a user's."""
    return (
        callee(node) in ("__ballot_sync", "__match_any_sync") and node.children[1].kind != "group"
    )


def _names_out_of_scope(definition: Definition) -> frozenset[str]:
    ended: set[str] = set()
    found: set[str] = set()

    def visit(node: Node) -> None:
        if node.kind == "declare":
            ended.discard(node.text)
        elif node.kind == "name" and node.text in ended:
            found.add(node.text)
        for child in node.children:
            visit(child)
        ended.update(x.text for x in node.children if x.kind == "declare")

    visit(definition.body)
    return frozenset(found)


def array_result(definition: Definition) -> str:
    """The parameter through which Slang has a function return an array, if it may be one."""
    added = (x for x in definition.parameters[::-1] if re.fullmatch(r"_S\d+", x[1]))
    found = (name for type_, name in added if re.fullmatch(r"FixedArray<.*\*", type_))
    return next(found, "") * (definition.result.split()[-1] == "void")


def integer_in(code: Code, node: Node) -> int:
    return int(re.findall(r"-?\d+", code.text[node.start : node.end])[-1])


class Survey:
    def __init__(self, code: Code) -> None:
        self._code = code
        self.names = functools.cache(self._names)
        self.reach = functools.cache(self._reach)
        self.head = functools.cache(self._head)
        self.rule_blocks = functools.cache(self._rule_blocks)
        self.rules = functools.cache(self._rules)
        self.changed = functools.cache(self._changed)
        self.outliving = functools.cache(self._outliving)
        self.is_pure = functools.cache(self._is_pure)
        self.mask_parameter = functools.cache(self._mask_parameter)
        self._pending: dict[Definition, frozenset[str]] = {}
        self._roots: set[Definition] = set()

    def _names(self, definition: Definition) -> frozenset[str]:
        """Of the variables, functions and members in its code, but for its rule blocks."""
        found = (n.text for n in self.nodes(definition) if n.kind in ("name", "member"))
        return frozenset(name for name in found if not name.startswith("s2d_anchor"))

    def nodes(self, definition: Definition) -> Iterator[Node]:
        skipped = {block.children[1] for block in self.rule_blocks(definition).values()}
        pending = [definition.body]
        while pending:
            if (node := pending.pop()) not in skipped:
                yield node
                pending += node.children

    def with_rules(self, definition: Definition) -> frozenset[Definition]:
        """What it and its own rules can reach."""
        blocks = (self.rule_blocks(keeper)[k] for k, keeper in self.rules(definition).items())
        named = self.functions_in({n.text for block in blocks for n in block.walk()})
        return frozenset().union(*map(self.reach, (definition, *named)))

    def _mask_parameter(self, definition: Definition) -> int | None:
        """The place of the mask of lanes, which Slang adds if a wave operation is in reach."""
        own = [k for k, (type_, _) in enumerate(definition.parameters) if not CONTEXT.match(type_)]
        if not own or not re.fullmatch(r"uint _S\d+", " ".join(definition.parameters[own[-1]])):
            return None
        seen, pending = {definition}, [definition]
        while pending:
            names = {n.text for n in pending.pop().body.walk() if n.kind == "name"}
            if any(name.startswith(ACTIVE_MASK) for name in names):
                return own[-1]
            pending += (new := set(self.functions_in(names)) - seen)
            seen |= new
        return None

    def is_miswritten(self, definition: Definition) -> bool:
        """Whether Slang's own text for it may be wrong, so that it has to go through the IR.

        Slang's votes can leave lanes out, and then a wave operation hangs. After a `switch`, it can
        use a variable that it declared inside one. It does not wrap integers of 8 or 16 bits.
        """
        has_lanes = self.mask_parameter(definition) is not None
        if has_lanes and any(map(follows_lanes, self.nodes(definition))):
            return True
        if SMALL_INTEGER.search(self.text(definition)) and self._computes_in_small(definition):
            return True
        return bool(self.outliving(definition))

    def _outliving(self, definition: Definition) -> frozenset[str]:
        """The variables that are used after the block that declares them."""
        has_switch = "switch(" in self.text(definition)
        return _names_out_of_scope(definition) if has_switch else frozenset()

    def _computes_in_small(self, definition: Definition) -> bool:
        """Whether a result that may be of a small integer is used before it is stored."""
        operations = {n for n in self.nodes(definition) if n.kind in ("binary", "prefix")}
        results = {n for n in operations if n.text in ("+", "-", "*", "<<", "~")}
        users = (n for n in self.nodes(definition) if n.kind in ("binary", "call", "index"))
        return any(part.bare() in results for node in users for part in node.children)

    def is_glue(self, definition: Definition) -> bool:
        """Whether it passes values to markers, and so cannot be run as it is."""
        return bool(self._markers(definition))

    def is_derivative(self, definition: Definition) -> bool:
        """Whether it is the least function that holds the whole of a fwd_diff or bwd_diff."""
        self._markers(definition)
        return definition in self._roots

    def _markers(self, definition: Definition) -> frozenset[str]:
        if definition not in self._pending:
            self._pending[definition] = frozenset()
            phases = (n.detail for n in self.nodes(definition) if n.text == "s2d_phase")
            found = {re.findall(r"\d+", detail)[-1] for detail in phases}
            found |= self.names(definition) & PORTS
            callees = self.functions_in(self.names(definition))
            found.update(*map(self._markers, callees))
            calls_target = any(TARGET.fullmatch(x.name) for x in callees)
            if {"0", "2"} <= found or ("1" in found and calls_target):
                self._roots.add(definition)
            else:
                self._pending[definition] = frozenset(found)
        return self._pending[definition]

    def functions_in(self, names: Iterable[str]) -> list[Definition]:
        return [self._code.functions[x] for x in sorted(names) if x in self._code.functions]

    def _reach(self, definition: Definition) -> frozenset[Definition]:
        found, pending = set(), [definition]
        while pending:
            if (reached := pending.pop()) not in found:
                found.add(reached)
                pending += self.functions_in(self.names(reached))
        return frozenset(found)

    def text(self, definition: Definition) -> str:
        return self._code.text[definition.start : definition.body.end]

    def _is_pure(self, definition: Definition) -> bool:
        """Apart from what it may do through pointers, buffers and globals."""
        return not any(
            node.kind == "opaque"
            or (node.kind == "declare" and node.detail.endswith("*") and self._loads(node))
            or (
                (name := callee(node))
                and name not in self._code.functions
                and not is_harmless(name)
            )
            for reached in self.reach(definition)
            for node in self.nodes(reached)
        )

    def _loads(self, node: Node) -> bool:
        return any(callee(part) == "load" for part in node.walk())

    def _changed(self, definition: Definition) -> frozenset[str]:
        """The variables that need memory: those assigned to, pointed to or indexed at run time."""
        found = set()
        for node in definition.body.walk():
            if node.kind == "opaque":
                text = self._code.text[node.start : node.end]
                found.update(re.findall(r"&[\s(]*(\w+)", text))
            elif (
                node.kind == "assign"
                or (node.text in ("&", "++", "--") and node.kind == "prefix")
                or (node.kind == "index" and not _is_literal(node.children[1]))
            ):
                found.update(self._root(node.children[0]))
        return frozenset(found)

    def _root(self, node: Node) -> Iterator[str]:
        """Nothing if the way passes through a pointer, since `&` marks what that points to."""
        while (node := node.bare()).kind in ("member", "index"):
            if self._code.is_arrow(node):
                return
            node = node.children[0]
        if node.kind == "name":
            yield node.text

    def _head(self, definition: Definition) -> Head | None:
        statements = definition.body.children if "s2d_head" in self.text(definition) else ()
        calls = (n.children[0].bare() for n in statements if n.kind == "evaluate")
        if not (call := next((n for n in calls if callee(n) == "s2d_head"), None)):
            return None
        name, flags, *items = call.children[1].bare().text[1:-1].split(";")
        if (
            name.isidentifier()
            and name != "__init"
            and _letters(name) not in _letters(definition.name)
        ):
            return None  # Slang has merged that function into this one
        declared = [item.split() for item in items]
        ports = [THIS] * (bool(declared) and declared[0][0] == "this")
        ports += range(len(declared) - len(ports))
        known = [
            (words[0], Parameter(port, words[1], "no_diff" in words[2:], "pointer" in words[2:]))
            for port, words in zip(ports, declared, strict=True)
        ]
        if "returns" in flags.split() and (result := array_result(definition)):
            is_stopped = not {"flat", "no_diff"}.isdisjoint(flags.split())
            known.append((result, Parameter(RESULT, "out", is_stopped, False)))
        return Head(name, frozenset(flags.split()), _aligned(definition, known))

    def _rule_blocks(self, definition: Definition) -> dict[int, Node]:
        """The `if (s2d_rule(n))` statements, by n."""
        found, flags = {}, {}
        for node in definition.body.walk() if "s2d_rule" in self.text(definition) else ():
            first = node.children[0].bare() if node.children else node
            if node.kind == "declare" and callee(first) == "s2d_rule":
                flags[node.text] = integer_in(self._code, first)
            elif node.kind == "if" and callee(first) == "s2d_rule":
                found[integer_in(self._code, first)] = node
            elif node.kind == "if" and first.kind == "name" and first.text in flags:
                found[flags[first.text]] = node
        return found

    def _rules(self, definition: Definition) -> dict[int, Definition]:
        """Each rule's number, with the method of the keeper that asks for it."""
        found: dict[int, Definition] = {}
        for called in self.functions_in(filter(NAMES_KEEPER.fullmatch, self.names(definition))):
            name = self._keeper_name(called)
            keeper = self._keepers[name] if name else called  # which is then a link
            # A rule may have been declared for the name, but be for another of its overloads.
            blocks = self.rule_blocks(keeper).items()
            found |= {k: keeper for k, block in blocks if self._has_rule(block)} | self.rules(
                called
            )
        return found

    def _keeper_name(self, definition: Definition) -> str:
        return next((x for x in self.names(definition) if stem(x) == "s2d_keeper"), "")

    @functools.cached_property
    def _keepers(self) -> dict[str, Definition]:
        methods = (
            x for name, x in self._code.functions.items() if stem(name).endswith("s2d_rules")
        )
        return {self._keeper_name(x): x for x in methods if self._keeper_name(x)}

    def _has_rule(self, block: Node) -> bool:
        return not any(name.startswith("s2d_no_derivative") for name in self._asked_for(block))

    def calls_rule(self, keeper: Definition, number: int) -> bool:
        """It does not if the rule is only for some instances of a generic function."""
        reached = self.functions_in(self._asked_for(self.rule_blocks(keeper)[number]))
        return not all(_OF_A_PROBE.fullmatch(stem(x.name)) for x in reached)

    def _asked_for(self, block: Node) -> set[str]:
        """The names in a rule block, and in the derivatives that Slang wrote for it."""
        seen: set[str] = set()
        pending = [node.text for node in block.children[1].walk() if node.kind == "name"]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                if name in self._code.functions and _SLANGS_DERIVATIVE.match(name):
                    pending += self.names(self._code.functions[name])
        return seen


def _is_literal(node: Node) -> bool:
    return all(
        part.kind in ("literal", "group", "call") or part.text == "int" for part in node.walk()
    )


def _aligned(definition: Definition, known: list[tuple[str, Parameter]]) -> list[Parameter | None]:
    """Slang drops parameters of empty types, and adds its context and a mask of lanes."""
    names = [name for type_, name in definition.parameters if not CONTEXT.match(type_)]
    by_name = {_plain(name): parameter for name, parameter in known}
    found = {name: by_name.get(_plain(stem(name))) for name in names}
    unnamed = [name for name in names if found[name] is None]
    left = [parameter for _, parameter in known if parameter not in found.values()]
    if unnamed and definition.types[names[-1]] == "uint" and re.fullmatch(r"_S\d+", unnamed[-1]):
        unnamed.pop()
    found |= dict(zip(unnamed, left, strict=False))
    return [found.get(name) for _, name in definition.parameters]


def _letters(name: str) -> str:
    return name.replace("_", "")


def _plain(name: str) -> str:
    return name.strip("_")
