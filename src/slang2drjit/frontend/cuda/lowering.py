"""Turn whole functions into IR, and carry derivatives across the markers that stand for them.

`builtins/marks.slang` describes the markers. A *shell* stands for `fwd_diff` or `bwd_diff` of a
function: we differentiate its target here. A *probe* calls a function's custom rule.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from ...autodiff.derive import derive
from ...autodiff.gaps import find_gaps
from ...autodiff.request import Derivative, Refusal, Request
from ...autodiff.rules import derivative_type
from ...ir.copier import inline
from ...ir.masks import with_masks
from ...ir.nodes import FALSE, FLOATS, SCALARS, TRUE, Function, Mode, Value, constant
from ...ir.simplify import simplify
from ...model.errors import GradientError
from ..markers.shells import BACKWARD_RULE, FORWARD_RULE, PROBE, RESULT, WIDENING
from .calls import Calls
from .differentials import pairs
from .expressions import Node
from .operands import Address, Operand, Values
from .program import Program
from .survey import CONTEXT, PORTS, TARGET, Parameter, integer_in
from .syntax import Definition
from .types import VOID, Type, Unsupported, stem

_MASK, _NOTHING = -1000, -1001  # the ports of the mask of active lanes, and of an empty result
_RULE_NUMBERS = {"forward": FORWARD_RULE, "backward": BACKWARD_RULE}
# Slang's code for tensor cores is tuned, and full of types that only C++ knows.
_KEPT_AS_TEXT = "Slang_CUDA_WMMA"

Ports = dict[int, list[Value]]  # for each, a derivative for every leaf of its value


class Slot(NamedTuple):
    """A parameter or the result, as a function in the IR takes or gives it."""

    port: int
    type: Type
    place: int  # among the parameters in C++; -1 for the result and the mask


class Interface(NamedTuple):
    inputs: list[Slot]
    outputs: list[Slot]

    @staticmethod
    def of(program: Program, definition: Definition) -> Interface:
        survey, types = program.survey, program.types
        head, mask = survey.head(definition), survey.mask_parameter(definition)
        assert head
        inputs, result = [], types[definition.result]
        outputs = [Slot(RESULT if result.size else _NOTHING, result, -1)]
        for place, (name, _) in enumerate(definition.parameters):
            parameter = head.parameters[place] or Parameter(-1 - place, "in", False, False)
            by_address = name.endswith("*") and (
                parameter.direction != "in" or not parameter.is_pointer
            )
            if not CONTEXT.match(name) and place != mask:
                type_ = types.pointee(types[name]) if by_address else types[name]
                inputs.append(slot := Slot(parameter.port, type_, place))
                outputs += [slot] * (parameter.direction != "in")
        keepers = survey.rules(definition).values()
        if any(survey.mask_parameter(x) is not None for x in (definition, *keepers)):
            inputs.append(Slot(_MASK, types["uint"], -1))
        return Interface(inputs, outputs)


def _split(slots: Sequence[Slot], values: Sequence[Value], floats: bool = False) -> Ports:
    """By port. With `floats`, `values` has one for each float leaf, and the others get zero."""
    given = iter(values)
    return {
        slot.port: [
            next(given) if not floats or leaf in FLOATS else constant(derivative_type(leaf), 0)
            for leaf in slot.type.leaves
        ]
        for slot in slots
    }


def _joined(slots: Sequence[Slot], ports: Ports) -> list[Value]:
    """The derivative of each float leaf."""
    return [
        ports[slot.port][k] if slot.port in ports else constant(derivative_type(leaf), 0)
        for slot in slots
        for k, leaf in enumerate(slot.type.leaves)
        if leaf in FLOATS
    ]


def views_among(slots: Sequence[Type], inputs: Sequence[Value]) -> dict[Value, Value]:
    found, start = dict[Value, Value](), 0
    for type_ in slots:
        found |= {inputs[k]: inputs[k + 1] for k in type_.views(start)}
        start += type_.size
    return found


class _RuleEnds(Exception):
    pass


class Functions:
    """Each function is lowered once, however often it is called."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.interface = functools.cache(functools.partial(Interface.of, program))
        self.body = functools.cache(self._body)
        self.rules = functools.cache(lambda definition: _Rules(self, definition))
        self.rule = functools.cache(self._rule)
        self.derivative = functools.cache(self._derivative)
        self.gaps = functools.cache(self._gaps)
        self._paired: dict[Definition, set[tuple[int, int]]] = {}  # what its rules have pairs of
        self.twins: set[Definition] = set()  # whose forward rules are being lowered for an address

    def lowering(self, differentiated: bool) -> Lowering:
        return Lowering(self, differentiated)

    def derive(self, function: Function, request: Request) -> Derivative:
        return derive(function, request)

    def _body(self, definition: Definition) -> tuple[Function, bool]:
        """And whether all that it does is to call a function with rules."""
        lowering, survey = self.lowering(True), self.program.survey
        inputs, args = lowering.inputs(definition)
        is_heavy = any(_KEPT_AS_TEXT in survey.text(x) for x in survey.reach(definition))
        call = lowering.opaque_call if is_heavy and survey.rules(definition) else lowering.invoke
        result = call(definition, args)
        outputs = lowering.outputs(definition, result, args)
        return lowering.finish(inputs, outputs, definition, args), lowering.own_rule

    def _rule(
        self, definition: Definition, mode: Mode, nested: bool, twin: bool = False
    ) -> Function:
        lowering, (takes, gives) = self.lowering(nested or twin), self.interface(definition)
        keeper = self.program.survey.rules(definition)[_RULE_NUMBERS[mode]]
        lowering.hides_gradients, lowering.rule = nested, (keeper, _RULE_NUMBERS[mode])
        lowering.build.where = self.program.where(definition.body)
        if not self.program.survey.calls_rule(*lowering.rule):
            raise GradientError(
                f"{lowering.build.where}: the custom derivative of this function is for only some "
                "of its types. Give both the same generic parameters and constraints."
            )
        lowering.fetched = {slot.port + PROBE: lowering.fresh(slot.type) for slot in takes}
        inputs = [leaf for value in lowering.fetched.values() for leaf in value.leaves]
        lowering.widen(definition)
        args = lowering.added_arguments(keeper, {}, lowering.fetched.get(_MASK + PROBE))
        seeded = takes if mode == "forward" else gives
        kinds = (leaf for slot in seeded for leaf in slot.type.leaves if leaf in FLOATS)
        seeds = [Value("input", derivative_type(leaf)) for leaf in kinds]
        lowering.given = {k + PROBE: x for k, x in _split(seeded, seeds, floats=True).items()}
        self.twins |= {definition} if twin else set()
        try:
            with suppress(_RuleEnds):
                lowering.run(keeper, args)
        finally:
            self.twins -= {definition} if twin else set()
        self._paired[definition] = lowering.paired
        taken = {port - PROBE: values for port, values in lowering.taken.items()}
        outputs = _joined(gives if mode == "forward" else takes, taken)
        if mode == "forward":
            kept = (lowering.kept.get(x.port + PROBE) or lowering.zeros(x.type) for x in gives)
            outputs[:0] = (leaf for value in kept for leaf in value.leaves)
        return lowering.finish([*inputs, *seeds], outputs, keeper, args)

    def _gaps(self, definition: Definition) -> list[tuple[Sequence[int], int | None]]:
        """One of its rules has been lowered."""
        paired = self._paired[definition]
        inputs, outputs = (
            [(slot.port + PROBE, k) in paired for slot in slots for k in range(slot.type.size)]
            for slots in self.interface(definition)
        )
        return find_gaps(self.body(definition)[0], inputs, outputs, self.rules(definition).words)

    def _derivative(self, definition: Definition, mode: Mode, nested: bool) -> Derivative:
        (function, own_rule), slots = self.body(definition), self.interface(definition).inputs
        wrt = [x for x in function.inputs if x.type in FLOATS]
        views = views_among([slot.type for slot in slots], function.inputs)
        request = Request(mode, wrt, views, nested, own_rule=own_rule, in_source=True)
        return self.derive(function, request)


class _Rules:
    def __init__(self, functions: Functions, definition: Definition) -> None:
        self._functions, self._definition = functions, definition
        program = functions.program
        head = program.survey.head(definition)
        assert head
        self.is_users = program.where(definition.body) is not None
        self.name, self._flags = head.name.partition("_s2d")[0], head.flags
        reached = program.survey.with_rules(definition)
        names = set[str]().union(*map(program.survey.names, reached))
        self.touches = frozenset(program.touched_by(names))
        leaves = (x for slot in functions.interface(definition).inputs for x in slot.type.leaves)
        is_pure = all(map(program.survey.is_pure, reached)) and SCALARS.issuperset(leaves)
        has_uniforms = any(stem(name) == "globalParams" for name in names)
        words = (x for slot in functions.interface(definition).outputs for x in slot.type.words)
        self.words = frozenset(place for place, is_word in enumerate(words) if is_word)
        self.has_effects = bool(self.touches) or has_uniforms or not is_pure

    def source(self, mode: Mode) -> Literal["rule", "body", "transpose", "none"]:
        if _RULE_NUMBERS[mode] in self._functions.program.survey.rules(self._definition):
            return "rule"
        if mode not in self._flags:
            return "none"
        return "body" if mode == "forward" else "transpose"

    def rule(self, mode: Mode, nested: bool) -> Function:
        return self._functions.rule(self._definition, mode, nested)

    def gaps(self, mode: Mode, nested: bool) -> Sequence[tuple[Sequence[int], int | None]]:
        if not self.is_users or (source := self.source(mode)) not in ("rule", "transpose"):
            return ()
        self.rule(mode, nested) if source == "rule" else self.rule("forward", True)
        return self._functions.gaps(self._definition)


class Lowering(Calls):
    def __init__(self, functions: Functions, differentiated: bool) -> None:
        super().__init__(functions.program, differentiated)
        if differentiated:
            self.program.check_globals()
        self._functions = functions
        self.rule: tuple[Definition, int] | None = None  # the one that is being lowered
        self.own_rule = False
        self.given: Ports = {}  # what `s2d_get` gives
        self.taken: Ports = {}  # what `s2d_put` has taken
        self.kept: dict[int, Values] = {}  # likewise for `s2d_keep`
        self.fetched: dict[int, Values] = {}  # what `s2d_fetch` gives
        self.paired: set[tuple[int, int]] = set()  # the ports and leaves that derivatives crossed
        self._twins: dict[int, dict[int, Value]] = {}  # by port, and then by leaf
        self._refused: dict[int, list[tuple[set[int], str]]] = {}  # by port: leaves and message
        self._step = (0, "")  # the latest shell to start, and its mode
        self._waiting: dict[int, list[tuple[Definition, list[Value]]]] = defaultdict(list)
        self.arguments: dict[int, Values] = {}  # of a kernel, by number

    def finish(
        self,
        inputs: list[Value],
        outputs: list[Value],
        definition: Definition,
        args: Sequence[Operand],
    ) -> Function:
        """All that has been written, as the function that `definition` is with these arguments."""
        place = self.program.survey.mask_parameter(definition)
        entering = None if place is None else self.number(args[place])
        return with_masks(simplify(Function(inputs, self.build.finish(), outputs)), entering)

    def fresh(self, type_: Type) -> Values:
        return Values(type_, tuple(Value("input", leaf) for leaf in type_.leaves))

    def inputs(self, definition: Definition) -> tuple[list[Value], list[Operand]]:
        self.build.where = self.program.where(definition.body)
        values = [self.fresh(slot.type) for slot in self._functions.interface(definition).inputs]
        return [leaf for x in values for leaf in x.leaves], self._arguments(definition, values)

    def _arguments(self, definition: Definition, values: Iterable[Values]) -> list[Operand]:
        args: dict[int, Operand] = {}
        for slot, value in zip(self._functions.interface(definition).inputs, values, strict=True):
            by_address = self._is_by_address(definition, slot)
            args[slot.place] = Address(self.variable(slot.type, value)) if by_address else value
        return self.added_arguments(definition, args, args.get(-1))

    def widen(self, definition: Definition) -> None:
        """Give what is fetched the types that the function's probes take."""
        if WIDENING in self.program.survey.rule_blocks(definition):
            rule, self.rule = self.rule, (definition, WIDENING)
            with suppress(_RuleEnds):
                self.run(definition, self._arguments(definition, self.fetched.values()))
            self.rule, self.fetched, self.kept = rule, self.fetched | self.kept, {}

    def _is_by_address(self, definition: Definition, slot: Slot) -> bool:
        return slot.place >= 0 and slot.type is not self.types[definition.parameters[slot.place][0]]

    def added_arguments(
        self, definition: Definition, given: dict[int, Operand], mask: Operand | None
    ) -> list[Operand]:
        """With those that Slang adds, and a keeper's own `this`."""
        place = self.program.survey.mask_parameter(definition)
        given = given | {place: mask} if mask and place is not None else given

        def added(type_: str) -> Operand:
            if CONTEXT.match(type_):
                return Address(self.program.statics)
            return Address(self.allocate(self.types[type_.rstrip(" *")]))

        return [given.get(k) or added(x) for k, (x, _) in enumerate(definition.parameters)]

    def outputs(self, definition: Definition, result: Operand, args: list[Operand]) -> list[Value]:
        slots = self._functions.interface(definition).outputs
        values = (result if x.place < 0 else self.dereference(args[x.place]) for x in slots)
        return [leaf for value in values for leaf in self.load(value).leaves]

    def _passed_in(self, definition: Definition, args: Sequence[Operand]) -> list[Value]:
        head, leaves = self.program.survey.head(definition), list[Value]()
        assert head
        for slot in self._functions.interface(definition).inputs:
            parameter = head.parameters[slot.place] if slot.port != _MASK else None
            value = self.active_mask() if slot.port == _MASK else args[slot.place]
            value = self.as_declared(value, parameter)
            if self._is_by_address(definition, slot):
                value = self.dereference(value)
            is_unset = parameter and parameter.direction == "out"
            found = self.zeros(slot.type) if is_unset else self.convert(value, slot.type)
            twins = self._twins.pop(slot.port, {})
            leaves += (twins.get(k, leaf) for k, leaf in enumerate(found.leaves))
        return list(leaves)

    def _passed_out(
        self, definition: Definition, args: Sequence[Operand], results: Sequence[Value]
    ) -> Operand:
        head, slots = (
            self.program.survey.head(definition),
            self._functions.interface(definition).outputs,
        )
        assert head
        found = _split(slots, results)
        self.depth += 1
        for slot in slots[1:]:
            target = self.dereference(
                self.as_declared(args[slot.place], head.parameters[slot.place])
            )
            self.assign(target, Values(slot.type, tuple(found[slot.port])))
        self.depth -= 1
        return self.as_returned(Values(slots[0].type, tuple(found[slots[0].port])), head)

    def special_call(self, definition: Definition, args: Sequence[Operand]) -> Operand | None:
        functions, build = self._functions, self.build
        if TARGET.fullmatch(definition.name):
            return self._target(definition, args)
        if re.fullmatch(r"\w*_s2drule_\d+", definition.name) and definition.name[:2] != "s_":
            return self.zeros(self.types[definition.result])  # it only carries the attributes
        rules = self.program.survey.rules(definition)
        if not rules or not self.differentiated or definition in functions.twins:
            return None
        if self.types[definition.result].twins and FORWARD_RULE in rules:
            rule, inputs = (
                functions.rule(definition, "forward", False, True),
                self._passed_in(definition, args),
            )
            zeros = [constant(x.type, 0) for x in rule.inputs[len(inputs) :]]
            return self._passed_out(definition, args, inline(build, rule, [*inputs, *zeros]))
        if self.mutes:
            return None
        assert self.frame
        self.own_rule |= bool(re.fullmatch(r"s2d_(?:kernel|body_\d+)", self.frame.definition.name))
        self.own_rule |= self.depth == 1 and bool(TARGET.fullmatch(self.frame.definition.name))
        user_rules = functions.rules(definition)  # first, as this pins the statics that it uses
        results = build.call(
            functions.body(definition)[0], user_rules, self._passed_in(definition, args)
        )
        return self._passed_out(definition, args, results)

    def _target(self, definition: Definition, args: Sequence[Operand]) -> Operand:
        (shell, mode), inputs = self._step, self._passed_in(definition, args)
        takes, gives = self._functions.interface(definition)
        if mode == "backward":
            self._waiting[shell].append((definition, inputs))
            return self.zeros(gives[0].type)
        results = self._apply(definition, "forward", inputs, takes)
        count = sum(slot.type.size for slot in gives)
        self.given |= _split(gives, results[count:], floats=True)
        return self._passed_out(definition, args, results[:count])

    def _apply(
        self, definition: Definition, mode: Mode, inputs: list[Value], seeded: list[Slot]
    ) -> list[Value]:
        function, refusals = self._functions.derivative(definition, mode, self.differentiated)
        shell_ports = {port: self.taken.pop(port) for port in list(self.taken) if port < PROBE}
        seeds = _joined(seeded, shell_ports)
        self._check(definition, refusals, shell_ports if mode == "forward" else {})
        return inline(self.build, function, [*inputs, *seeds])

    def _check(self, definition: Definition, refusals: Sequence[Refusal], tangents: Ports) -> None:
        """Only a pair has a derivative. Reverse mode shows which arguments are, when it asks."""
        slots = self._functions.interface(definition).inputs
        inputs = _split(slots, self._functions.body(definition)[0].inputs)
        self._refused = defaultdict(list)
        for sources, message in refusals:
            if any(x.type not in SCALARS for x in sources):
                raise GradientError(message)
            for port, leaves in inputs.items():
                places = {k for k, leaf in enumerate(leaves) if leaf in sources}
                self._refused[port].append((places, message))
                if port in tangents and any(not tangents[port][k].is_(0) for k in places):
                    raise GradientError(message)
        self._refused = {} if tangents else self._refused

    def marker(self, node: Node) -> Operand | None:
        head, *nodes = node.children
        name = head.text
        if name == "s2d_rule":
            assert self.frame
            is_asked = self.depth == 1 and self.rule == (
                self.frame.definition,
                integer_in(self.code, node),
            )
            return self.scalar(TRUE if is_asked else FALSE)
        if name == "s2d_rule_end":
            raise _RuleEnds
        if name == "s2d_argument":
            number = integer_in(self.code, node)
            value = self.fresh(type_ := self.types[head.detail])
            leaves = zip(value.leaves, type_.paths, strict=True)
            self.arguments[number] = value
            return Values(
                type_, tuple(x if path is not None else constant(x.type, 0) for x, path in leaves)
            )
        if name == "s2d_phase":
            self._advance(*map(int, re.findall(r"\d+", head.detail)))
        elif name in PORTS:
            *type_name, last = head.detail.rsplit(",", 1)
            port = int(re.findall(r"\d+", last)[0])
            boxes = [self.load(self.evaluate(x)) for x in nodes]
            if name == "s2d_fetch":
                found = self.fetched.get(port) or self.zeros(VOID)
                box = Values(self.types[type_name[0]], (constant("i32", 0), *found.leaves))
                if box.type.leaves != tuple(x.type for x in box.leaves):
                    raise Unsupported("a parameter whose type Slang has changed")
                return box
            if name == "s2d_get":
                return self._get(port, boxes[0], self.types[type_name[0]])
            self._put(port, *map(self._unboxed, boxes))
        else:
            return None
        return self.zeros(VOID)

    def _advance(self, shell: int, step: int) -> None:
        if step < 2:
            self._step = shell, ("backward", "forward")[step]
            return
        definition, inputs = self._waiting[shell].pop(0)
        takes, gives = self._functions.interface(definition)
        self.given |= _split(takes, self._apply(definition, "backward", inputs, gives), floats=True)

    def _unboxed(self, box: Values) -> Values:
        """A box has a number first, so that Slang never drops it as empty."""
        members = box.type.members
        return Values(members[1].type, box.leaves[1:]) if members[1:] else self.zeros(VOID)

    def _get(self, port: int, box: Values, result: Type) -> Values:
        like, found = self._unboxed(box), self._unboxed(self.zeros(result))
        leaves = list(found.leaves)
        if like.type.twins:
            if self.hides_gradients:
                raise GradientError(
                    f"{self.build.where}: the derivative of a slang.neural layer cannot be "
                    "differentiated again. Use the networks of slang2drjit.mlp."
                )
            for own, twin in zip(found.type.without_twins, like.type.twins, strict=True):
                leaves[own] = like.leaves[twin]
        for i, j in self._pairs(port, like.type, found.type):
            for places, message in self._refused.get(port, ()):
                if i in places:
                    raise GradientError(message)
            if leaves[j].type not in FLOATS:  # such as whether an Optional has a value
                leaves[j] = like.leaves[i] if like.leaves[i].type == "bool" else leaves[j]
            elif port in self.given:
                leaves[j] = self.build.cast(self.given[port][i], leaves[j].type)
        return Values(result, (constant("i32", 0), *leaves))

    def _put(self, port: int, like: Values, derivative: Values | None = None) -> None:
        if derivative is None:
            self.kept[port] = like
        elif like.type.twins:
            own = (derivative.leaves[k] for k in derivative.type.without_twins)
            twins = dict(zip(like.type.twins, own, strict=True))
            self.kept[port] = Values(
                like.type, tuple(twins.get(*x) for x in enumerate(like.leaves))
            )
            self._twins |= {port: twins} if port < PROBE else {}
        else:
            leaves = [constant(derivative_type(leaf), 0) for leaf in like.type.leaves]
            for i, j in self._pairs(port, like.type, derivative.type):
                if like.type.leaves[i] in FLOATS:
                    leaves[i] = self.build.cast(derivative.leaves[j], leaves[i].type)
            self.taken[port] = leaves

    def _pairs(self, port: int, type_: Type, differential: Type) -> list[tuple[int, int]]:
        if type_.twins or not differential.size:
            return []
        found = pairs(type_, differential, self.build.where)
        self.paired.update((port, i) for i, _ in found)
        return found
