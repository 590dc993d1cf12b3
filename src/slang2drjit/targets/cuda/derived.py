"""Put our derivatives into the CUDA that Slang wrote. Code that needs none stays Slang's text."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass

from ...autodiff.derive import derive
from ...autodiff.guards import with_guards
from ...autodiff.request import Request
from ...frontend.cuda.lowering import Functions, Lowering, views_among
from ...frontend.cuda.operands import Address, Operand
from ...frontend.cuda.program import STATICS, Program
from ...frontend.cuda.survey import SMALL_INTEGER
from ...frontend.cuda.syntax import Definition
from ...frontend.cuda.types import VOID
from ...frontend.markers.fields import Fields
from ...ir.blame import Site, with_nan_checks
from ...ir.builder import Builder
from ...ir.effects import Roots
from ...ir.nodes import Value, is_structured
from ...ir.simplify import inline_calls, with_local_statics
from ...model import abi
from ...model import signature as sig
from .arguments import Arguments
from .emit import Emitter, Globals, c_type
from .wrapper import ENTRY

_NOTES = "// s2d: "
MAY_BE_MISWRITTEN = re.compile(r"__ballot_sync\(|switch\(|" + SMALL_INTEGER.pattern)


@sig.record
@dataclass(frozen=True)
class Notes:
    """What the facts of a pass need to know, and its code does not show."""

    refusals: tuple[abi.Refusal, ...] = ()
    spills: tuple[sig.Location, ...] = ()
    nan_sites: tuple[tuple[sig.Location, bool], ...] = ()

    @staticmethod
    def of(code: str) -> "Notes":
        first = code.partition("\n")[0]
        return sig.from_json(first[len(_NOTES) :].encode()) if first.startswith(_NOTES) else Notes()


def with_derivatives(
    text: str,
    users_files: Collection[str],
    fields: Fields,
    kernel: sig.Function,
    mode: abi.Mode,
    scalars: bool,
    nan_check: bool,
) -> str:
    """`text` is from marked source. `scalars` says whether the kernel's own have derivatives."""
    unit = _Unit(Program(text, users_files, fields), kernel)
    if mode != "primal" or nan_check or has_padded_buffers(kernel):
        unit.write_kernel(mode, scalars, nan_check)
    return unit.text()


def has_padded_buffers(kernel: sig.Function) -> bool:
    """Then even its values are computed from the IR, which reaches each scalar by its number."""
    return any(buffer.padded for buffer in abi.Layout(kernel).buffers.values())


class _Inlining(Lowering):
    def inlines(self, definition: Definition) -> bool:
        return True


def _is_wanted(
    roots: Roots, slots: dict[Value, int], wrt: list[Value], build: Builder, target: Value | int
) -> Value:
    """Whether the launch has that gradient. A scalar that is tracked is passed by address."""
    if isinstance(target, int):
        tests = [f"s2d_by_address(s2d, {-1 - slots[wrt[target]]})"]
    else:
        found = sorted(slots[x] for x in roots.of(target) if x in slots)
        tests = [f"s2d_present(s2d, {abi.gradient_of(slot)})" for slot in found]
    return build("text", type="bool", data=" || ".join(tests) or "true")


class _Unit:
    def __init__(self, program: Program, kernel: sig.Function) -> None:
        self._program, self._code, self._kernel = program, program.code, kernel
        self._functions, self._globals = Functions(program), Globals()
        self._bodies: dict[Definition, str] = {}
        self._refusals: list[abi.Refusal] = []
        self._nan_sites: dict[Site, int] = {}

    def write_kernel(self, mode: abi.Mode, has_scalars: bool, nan_check: bool) -> None:
        entry, lowering = self._code.functions[ENTRY], _Inlining(self._functions, mode != "primal")
        lowering.build.where = self._kernel.location
        lowering.run(entry, [])
        names: dict[Value, str] = {}
        slots: dict[Value, int] = {}  # of gradients; a scalar has its number, as a negative one
        before, arguments = [], Arguments(self._code, self._kernel)
        for number, (type_, leaves) in lowering.arguments.items():
            before.append(
                f"{type_.name} s2d_a{number} = s2d_argument<{type_.name} >(int({number}));"
            )
            by_path = dict(zip(type_.paths, leaves, strict=True))
            names |= {leaf: f"s2d_a{number}{path}" for path, leaf in by_path.items()}
            for path, scalar, index in arguments.leaves(number, type_.name):
                if scalar and has_scalars and arguments.layout.scalars[index].differentiable:
                    slots[by_path[path]] = -1 - index
                elif not scalar:
                    leaf = arguments.layout.views[(handle := abi.Handle(index)).slot]
                    if handle.is_gradient or (abi.is_structured(leaf.type) and leaf.differentiable):
                        slots[by_path[path]] = handle.slot
        values = lowering.arguments.values()
        inputs = [leaf for value in values for leaf in value.leaves]
        wrt = [leaf for leaf, slot in slots.items() if slot < 0]
        views = views_among([value.type for value in values], inputs)
        views |= {x: x for x in slots if is_structured(x.type)}
        function = lowering.finish(inputs, [], entry, [])
        if mode == "primal":
            function = with_local_statics(function)
        else:
            request = Request(mode, wrt, views, kernel=True, own_rule=lowering.own_rule)
            function, refusals = derive(function, request)
            for sources, message in refusals:
                self._refusals.append(abi.Refusal(tuple(slots[x] for x in sources), message))
        for tangent, scalar_ in zip(function.inputs[len(inputs) :], wrt, strict=False):
            number, kind = -1 - slots[scalar_], c_type(tangent.type)
            before.append(f"{kind} s2d_t{number} = s2d_scalar_tangent<{kind}>(s2d, {number});")
            names[tangent] = f"s2d_t{number}"
        if context := self._program.context:
            before.append(f"{context} s2d_context; {context} * {STATICS} = &s2d_context;")
        function = with_guards(inline_calls(function))
        if nan_check:
            wanted = functools.partial(_is_wanted, Roots(function), slots, wrt)
            function = with_nan_checks(function, self._kernel.location, self._nan_sites, wanted)
        body, gradients = Emitter(self._globals, names, "return;").function(function)
        pairs = zip(wrt, gradients, strict=False)
        after = (f"s2d_scalar_gradient(s2d, {-1 - slots[x]}, {gradient});" for x, gradient in pairs)
        self._bodies[entry] = f"{{ {' '.join((*before, body, *after))} return; }}"

    def _lowered(self, definition: Definition) -> str:
        """Its body by way of the IR. The functions that it calls stay calls."""
        lowering, types = Lowering(self._functions, False), self._program.types
        lowering.build.where = self._program.where(definition.body) or self._kernel.location
        names: dict[Value, str] = {}
        args: list[Operand] = []
        before = []
        for type_, name in definition.parameters:
            if type_.rstrip(" *") == self._program.context:
                before.append(f"{type_} {STATICS} = {name};")
                args.append(Address(self._program.statics))
                continue
            args.append(value := lowering.fresh(types[type_]))
            for leaf, path in zip(value.leaves, value.type.paths, strict=True):
                names[leaf] = f"{c_type(leaf.type)}()" if path is None else f"{name}{path}"
        result = lowering.load(lowering.run(definition, args))
        outputs = [] if result.type is VOID else [lowering.pack(result)]
        function = lowering.finish([*names], outputs, definition, args)
        leave = f"return s2d_null<{result.type.name} >();" if outputs else "return;"
        function = with_guards(inline_calls(function))
        body, returned = Emitter(self._globals, names, leave).function(function)
        return f"{{ {' '.join(before)} {body} return {''.join(returned)}; }}"

    def _without_rules(self, definition: Definition) -> str:
        start, edits = definition.body.start, []
        for block in self._program.survey.rule_blocks(definition).values():
            edits.append((block.children[1].start - start, block.children[1].end - start, "{}"))
        return self._kept(start, definition.body.end, edits)

    def _kept(self, start: int, end: int, edits: list[tuple[int, int, str]]) -> str:
        """Slang's text, in which what follows each edit is still on its own line."""
        pieces: list[str] = []
        position = start
        for first, last, text in sorted(edits):
            pieces += self._code.text[position : start + first], text
            pieces.append(self._code.line_directive(position := start + last))
        return "".join((*pieces, self._code.text[position:end]))

    def _in_order(self) -> list[Definition]:
        """Those that run, with callees first."""
        order: dict[Definition, None] = {}
        survey = self._program.survey

        def visit(definition: Definition) -> None:
            if definition not in self._bodies:
                is_users = self._program.where(definition.body) and definition.name != ENTRY
                is_lowered = survey.is_derivative(definition) or (
                    is_users and survey.is_miswritten(definition)
                )
                write = self._lowered if is_lowered else self._without_rules
                self._bodies[definition] = write(definition)
            for callee in survey.functions_in(set(re.findall(r"\w+", self._bodies[definition]))):
                visit(callee) if callee not in order else None
            order[definition] = None

        visit(self._code.functions[ENTRY])
        return list(order)

    def _heads(self, definition: Definition) -> str:
        return self._code.text[definition.start : definition.body.start]

    def text(self) -> str:
        code, survey = self._code, self._program.survey
        order = self._in_order()
        # A global's initialiser needs its functions to come before it.
        initialisers = (n.text for node in code.globals.values() for n in node.walk())
        in_place = set().union(*map(survey.reach, survey.functions_in(set(initialisers))))
        spans = [(d.start, d.body.end) for d in code.functions.values() if d not in in_place]
        edits = [(start, end, "") for start, end in spans]
        pieces = [self._kept(0, len(code.text), edits), *self._globals.declarations()]
        for definition in (d for d in order if d not in in_place):
            line = code.line_directive(definition.body.start)
            pieces.append(f"{self._heads(definition)}{line}{self._bodies[definition]}")
        spills = dict.fromkeys(x.where or self._kernel.location for x in self._globals.spilled)
        notes = sig.to_json(
            Notes(tuple(self._refusals), tuple(spills), tuple(self._nan_sites))
        ).decode()
        return "\n".join((_NOTES + notes, *pieces, ""))
