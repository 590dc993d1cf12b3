"""Rewrite generated functions so that every access goes through include/view.h.

Each instance becomes a copy of its function, in which a view is named by its constant handle.
So the C++ compiler knows every view's rank and role however Slang passed the view around.
"""

import re
from collections import defaultdict
from collections.abc import Collection

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.syntax import Definition
from ...frontend.tokens import Edit, apply_edits
from ...model import abi
from ...model.signature import Location
from .analysis import Analysis
from .arrays import Access
from .flow import ELEMENT, READ_ELEMENT, Instance, Site

# Functions are force-inlined up to this many characters, so that handles and cells are constants.
_INLINE_LIMIT = 400_000
_CALLS = {abi.LOAD: "s2d_load", abi.STORE: "s2d_store", abi.ADDRESS: "s2d_address"}
_CALLS |= {ELEMENT: "s2d_element", READ_ELEMENT: "s2d_element", abi.ATOMIC: "s2d_find"}
_SUMS = ("s2d_accumulate", "s2d_accumulate_once", "s2d_add")
_SHIFTS = {"<<": "s2d_shift_left", ">>": "s2d_shift_right"}
_SMALL = re.compile(r"u?int(?:8|16)_t|u?char|u?short")
_MINIMA = {"I32_min": "int", "U32_min": "uint"}
_SHAPE_CALLS = {"sizes": "s2d_sizes", "strides": "s2d_strides", "dimensionCount": "s2d_rank"}


def rewrite(
    analysis: Analysis, variant: abi.Variant, taped_lines: Collection[Location]
) -> tuple[str, str]:
    """The whole code, and the name that its entry now has."""
    code = analysis.code
    names: dict[Instance, str] = {}
    sizes: dict[Instance, int] = {}
    copies: dict[Definition, dict[str, str]] = defaultdict(dict)  # by body: the head
    for number, instance in enumerate(analysis.instances):
        if instance.definition.name in code.prototypes:  # recursive: callers come first
            names[instance] = f"{instance.definition.name}_s2d{number}"
    for number, instance in enumerate(analysis.instances):
        definition = instance.definition
        body = _Copy(analysis, instance, names, variant, taped_lines).inside(definition.body)
        sizes[instance] = len(body) + sum(
            sizes.get(c, _INLINE_LIMIT) for c in instance.calls.values()
        )
        if instance in names:
            body += f" // {number}\n"
        known = copies[definition]
        if body not in known:
            inline = sizes[instance] < _INLINE_LIMIT and "__noinline__" not in definition.result
            known[body] = _head(definition, f"{definition.name}_s2d{number}", inline)
        names[instance] = re.findall(r"(\w+)\(S2DThread", known[body])[0]

    kept = _called_by_foreign_code(analysis)
    pieces, position = [], 0
    spans = [(d.start, d.body.end, d, True) for d in code.functions.values()]
    spans += [
        (*span, code.functions[n], False)
        for n, span in code.prototypes.items()
        if n in code.functions
    ]
    for start, end, definition, has_body in sorted(spans, key=lambda span: span[0]):
        pieces.append(code.text[position : end if definition in kept else start])
        for body, head in copies[definition].items():
            line = code.line_directive(definition.body.start)
            pieces.append(f"\n{head}{line}{body}" if has_body else f"\n{head};")
        pieces.append(code.line_directive(end))
        position = end
    return "".join((*pieces, code.text[position:])), names[analysis.instances[-1]]


def _head(definition: Definition, name: str, inline: bool) -> str:
    result = re.sub(r'extern "C"|__global__|__device__|__forceinline__', "", definition.result)
    parameters = "".join(f", {type_} {parameter}" for type_, parameter in definition.parameters)
    qualifier = "S2D_FUNCTION" if inline else "static __device__"
    return f"{qualifier} {result.strip()} {name}(S2DThread& s2d{parameters})"


def _called_by_foreign_code(analysis: Analysis) -> set[Definition]:
    """These stay as they are too, for inline CUDA and the initialisers of globals."""
    code = analysis.code
    opaque = (n for d in analysis.accesses for n in d.body.walk() if n.kind == "opaque")
    pending = re.findall(r"\w+", analysis.foreign_text) + [
        c.text for n in opaque for c in n.children
    ]
    kept: set[Definition] = set()
    while pending:
        if (definition := code.functions.get(pending.pop())) and definition not in kept:
            kept.add(definition)
            pending += [node.text for node in definition.body.walk() if node.kind == "name"]
    return kept


class _Copy:
    def __init__(
        self,
        analysis: Analysis,
        instance: Instance,
        names: dict[Instance, str],
        variant: abi.Variant,
        taped_lines: Collection[Location],
    ) -> None:
        self.analysis, self.code, self.instance, self.names = (
            analysis,
            analysis.code,
            instance,
            names,
        )
        self.accesses = analysis.accesses[instance.definition] if variant.checks != "off" else {}
        # The subscript of a buffer has its own check.
        self.accesses = {
            node: access._replace(subscripts=others)
            for node, access in self.accesses.items()
            if (others := [x for x in access.subscripts if x not in instance.sites])
            or not access.subscripts
        }
        self.sums = analysis.sums(instance)
        self.once = analysis.is_once(instance) and variant.mode == "primal"
        draws = analysis.draws(instance)
        self.taped = {
            node
            for node in (instance.atomics if variant.taped else ())
            if self.code.location(node.start) in taped_lines
            or (node in draws and not self._is_on_gradient(node))
        }

    def _is_on_gradient(self, atomic: Node) -> bool:
        site = self.instance.sites.get(atomic.children[1].bare())
        return site is not None and site.is_gradient

    def text(self, node: Node) -> str:
        replacement = self._replacement(node)
        return self.inside(node) if replacement is None else replacement

    def inside(self, node: Node) -> str:
        """A node's own text, with what is inside it rewritten."""
        edits: list[Edit] = []
        pending = list(node.children)
        while pending:
            child = pending.pop()
            if (replacement := self._replacement(child)) is None:
                pending += child.children
            else:
                edits.append((child.start - node.start, child.end - node.start, replacement))
        return apply_edits(self.code.text[node.start : node.end], edits)

    def _replacement(self, node: Node) -> str | None:
        if node in self.accesses:
            return self._checked(node, self.accesses[node])
        if (site := self.instance.sites.get(node)) and site.is_whole:
            return self._item(site)
        if node in self.instance.shapes:
            handle = self._handle(node.children[0], self.instance.shapes[node])
            return f"{_SHAPE_CALLS[node.text]}(s2d, {handle})"
        if node.kind == "binary" and node.text == "<":
            return self._below_minimum(*node.children)
        if node.kind == "binary" and node.text in _SHIFTS and not self._is_short(node.children[1]):
            return f"{_SHIFTS[node.text]}({', '.join(map(self.text, node.children))})"
        if node.kind == "cast" and (small := _SMALL.fullmatch(self._cast_type(node))):
            return f"s2d_small<{small[0]}>({self.text(node.children[0])})"
        if node.kind != "call":
            return None
        callee, *arguments = node.children
        if _SMALL.fullmatch(callee.text) and len(arguments) == 1:
            return f"s2d_small<{callee.text}>({self.text(arguments[0])})"
        if node in self.instance.calls:
            passed = "".join(f", {self.text(argument)}" for argument in arguments)
            return f"{self.names[self.instance.calls[node]]}(s2d{passed})"
        if site := self.instance.sites.get(node):
            name = callee.text if callee.text.startswith("s2d_") else _CALLS[site.operation]
            return self._access(name, callee.detail, site, site.value)
        if node in self.instance.atomics:
            return (
                f"s2d_taped(s2d, {self._atomic(node)})"
                if node in self.taped
                else self._atomic(node)
            )
        if callee.text == "s2d_argument":
            number = re.findall(r"\d+", self.code.text[arguments[0].start : arguments[0].end])[0]
            return self.analysis.arguments.expression(int(number), callee.detail)
        return None

    def _cast_type(self, cast: Node) -> str:
        return self.code.text[cast.start : cast.children[0].start].strip("( )")

    def _is_short(self, count: Node) -> bool:
        """Whether the count of a shift is a constant below every type's width."""
        found = re.fullmatch(r"[a-z(]*(\d+)[UL)]*", self.code.text[count.start : count.end])
        return bool(found and int(found[1]) < 32)

    def _below_minimum(self, left: Node, right: Node) -> str | None:
        call = right.bare()
        if call.kind != "call" or call.children[0].text not in _MINIMA:
            return None
        operands = ", ".join(map(self.text, (left, *call.children[1:])))
        return f"s2d_below<{_MINIMA[call.children[0].text]}>({operands})"

    def _handle(self, view: Node, handles: frozenset[int]) -> str:
        if len(handles) == 1:
            return str(min(handles))
        return f"s2d_handle({self.text(view)}, {min(handles, default=0)})"

    def _item(self, site: Site) -> str:
        handle, writes = self._handle(site.view, site.handles), int(site.operation != abi.LOAD)
        element = f"decltype(s2d_element_of({self.inside(site.view)}))"
        return f"s2d_item<{element}, {writes}>(s2d, {handle}, {self.text(site.indices[0])})"

    def _access(self, name: str, type_: str, site: Site, value: Node | None) -> str:
        index = f"s2d_index({', '.join(map(self.text, site.indices))})"
        if name in _SUMS and site.index and all(isinstance(place, int) for place in site.index):
            # S2D_UNIFORM trusts that the lanes at one sum name one element. With the constants
            # spelled out, calls that pass different ones cannot share a copy of the function.
            index = f"(void({index}), s2d_index({', '.join(f'{place}u' for place in site.index)}))"
        where = f"s2d, {self._handle(site.view, site.handles)}, {index}"
        call = f"{name}<{type_}>({where}{', ' + self.text(value) if value else ''})"
        return f"(s2d_mark_once({where}, {2 if value else 1}), {call})" if self.once else call

    def _atomic(self, node: Node) -> str:
        callee, target, *operands = node.children
        if target.bare() not in self.instance.sites:
            return self.inside(node)
        element = target.bare().children[0].detail
        if site := self.sums.get(node):
            return self._access("s2d_add", element, site, operands[0])
        rest = "".join(f", {self.text(operand)}" for operand in operands)
        update = f"[&]({element}* at) {{ return {callee.text}(at{rest}); }}"
        return f"s2d_atomic({self.text(target)}, {update})"

    def _checked(self, node: Node, access: Access) -> str:
        site = list(self.analysis.array_sites).index(self.code.location(node.start))
        if not access.subscripts:
            vector, index = map(self.text, node.children[1:])
            return f"s2d_{access.use}(s2d, {site}, {vector}, s2d_narrow({index}))"
        checks = " && ".join(
            f"S2D_INSIDE({abi.LOCAL_ARRAY}, {site}, "
            f"({self.text(subscript.children[1])}), {self.inside(subscript.children[0])})"
            for subscript in access.subscripts
        )
        if access.use == "WRITE":
            value = self.text(node.children[1])
            return f"S2D_WRITE(({checks}), {node.text}, ({value}), {self.inside(access.chain)})"
        return f"S2D_{access.use}(({checks}), {self.inside(node)})"
