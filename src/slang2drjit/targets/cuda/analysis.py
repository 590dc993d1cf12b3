"""Sum up the flow analysis of one kernel as `abi.Facts`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...frontend.cuda.expressions import Node
from ...frontend.cuda.syntax import Code, Definition
from ...frontend.tokens import tokenize
from ...model import abi
from ...model import signature as sig
from ...model.errors import UnsupportedCapability
from .arguments import Arguments
from .arrays import find_accesses, subscript_rows
from .derived import Notes
from .flow import ELEMENT, READ_ELEMENT, Flow, Instance, Site
from .order import find_order
from .resources import declared_operations, staging
from .values import Position
from .wave_vectors import size_pools
from .wrapper import ENTRY

# A thread keeps this many elements of one view in registers, at most.
MAX_CELLS = 64
_STREAM_OPERATIONS, _STREAM_LOADS = 80, 4

_THROUGH_POINTER = {ELEMENT: {abi.LOAD, abi.STORE}, READ_ELEMENT: {abi.LOAD}}
_ONCE = re.compile(r"DiffTensorView_(?:load|store)Once_\d+")
# Merging blocks shrinks the grid, and of all that shows it only blockIdx is put right.
_SEES_GRID = re.compile(r"gridDim|this_grid|this_thread_block|__cluster|\b_*asm_*\b")
_BLOCK_FEATURES = {
    "shared memory": re.compile(r"__shared__"),
    "barriers": re.compile(r"__syncthreads\w*|s2d_barrier|\bba(?:r|rrier)\.\w+"),
    "wave operations": re.compile(
        r"\b(?:__(?:shfl|ballot|any|all|match|reduce)\w*_sync|__activemask|__syncwarp|_wave[A-Z]\w*"
        r"|_getLane\w+|_getActiveMask|_slang_wave\w+|_slang_quad\w+|Slang_CUDA_WMMA|wmma|mma\.sync)\b"
    ),
}


class Analysis:
    def __init__(self, text: str, kernel: sig.Function, headers: Mapping[str, str]) -> None:
        self.kernel, self._notes = kernel, Notes.of(text)
        text, self._block_threads = size_pools(text, kernel)
        self.code = Code(text := subscript_rows(text))
        self.arguments = Arguments(self.code, kernel)
        self.layout = self.arguments.layout
        buffers = {int(abi.values_of(slot)): x for slot, x in self.layout.buffers.items()}
        self.instances = Flow(self.code, ENTRY, self.arguments.value, buffers).reachable()
        definitions = dict.fromkeys(instance.definition for instance in self.instances)
        self.accesses = {d: find_accesses(self.code, d) for d in definitions}
        self.array_sites = {
            location: None
            for accesses in self.accesses.values()
            for node in accesses
            for location in [self.code.location(node.start)]
        }
        self._unused = {d: _unused_results(d) for d in definitions}
        self.foreign_text = self._foreign_text(headers)
        reached = "\n".join(text[d.start : d.body.end] for d in definitions)
        self.live_text = f"{reached}\n{self.foreign_text}"
        self.staging = staging(kernel, self.layout, self.live_text)
        self._refuse_padding()

    def _refuse_padding(self) -> None:
        """C++ would take the elements of a padded buffer to lie further apart than they do."""
        for instance in self.instances:
            whole = (site.handles for site in instance.sites.values() if site.is_whole)
            for handle in instance.escaped.union(*whole):
                leaf = self.layout.views[abi.Handle(handle).slot]
                if abi.is_structured(leaf.type) and leaf.type.padded:
                    raise UnsupportedCapability(
                        f"{self.kernel.name}() ({self.kernel.location}): CUDA pads the elements "
                        f"of '{leaf.name}', so they cannot be reached by address or from inline "
                        "CUDA. Add fields to the struct until it has no gaps."
                    )

    def _foreign_text(self, headers: Mapping[str, str]) -> str:
        """All but Slang's functions: globals, inline CUDA and what that includes, less comments."""
        pieces, position = [], 0
        for definition in self.code.functions.values():
            pieces.append(self.code.text[position : definition.start])
            position = definition.body.end
        text = "".join((*pieces, self.code.text[position:]))
        included = headers.values() if "#include" in text else ()
        tokens = tokenize("\n".join((text, *included)))
        return " ".join(token.text for token in tokens if not token.text.startswith("#line"))

    def draws(self, instance: Instance) -> set[Node]:
        """The atomics whose results are used."""
        return instance.atomics - self._unused[instance.definition]

    def sums(self, instance: Instance) -> dict[Node, Site]:
        """Each atomicAdd to a gradient whose result is not used, with the access in it."""
        found = {}
        for call in instance.atomics & self._unused[instance.definition]:
            site = instance.sites.get(call.children[1].bare())
            if site and call.children[0].text == "atomicAdd" and site.is_gradient:
                found[call] = site
        return found

    def chosen_at_run_time(self) -> set[int]:
        """The handles of accesses at which lanes may differ in their view."""
        sites = (site for instance in self.instances for site in instance.sites.values())
        return {handle for site in sites if len(site.handles) > 1 for handle in site.handles}

    def is_once(self, instance: Instance) -> bool:
        return bool(_ONCE.fullmatch(instance.definition.name))

    def facts(self) -> abi.Facts:
        operations: dict[int, set[str]] = defaultdict(set)
        sites: dict[int, list[Site]] = defaultdict(list)
        escaped = frozenset().union(*(instance.escaped for instance in self.instances))
        for handle in escaped:
            if abi.Handle(handle).slot not in self.layout.buffers:
                operations[handle].add(abi.ADDRESS)
        for handle, operation in declared_operations(self.layout, self.live_text, escaped):
            operations[handle].add(operation)
        for instance in self.instances:
            summed = [id(site) for site in self.sums(instance).values()]
            for site in instance.sites.values():
                done = _THROUGH_POINTER.get(site.operation, {site.operation})
                done = {abi.ACCUMULATE} if id(site) in summed else done
                for handle in site.handles or escaped:
                    operations[handle] |= done | ({abi.ONCE} if self.is_once(instance) else set())
                    sites[handle].append(site)
        scalars = abi.gradient_of(len(self.layout.views))
        for call, operation in (("tangent", abi.TANGENT), ("gradient", abi.ACCUMULATE)):
            if f"s2d_scalar_{call}" in self.live_text:
                operations[scalars].add(operation)
        places = [place for found in sites.values() for site in found for place in site.index or ()]
        axes = tuple(
            sorted({p.axis for p in places if isinstance(p, Position) and p.name == "global"})
        )
        order = find_order(self.instances)
        uses = tuple(
            abi.Use(
                tuple(sorted(operations[handle])),
                tuple(sorted({len(site.index) for site in sites[handle] if site.index})),
                None
                if handle in escaped or abi.ADDRESS in operations[handle]
                else _ownership(sites[handle], axes),
                _least_sizes(sites[handle]),
                _is_uniform(sites[handle]),
                overwritten=handle in order.overwritten & order.stores,
                read_back=handle in order.read_back & order.stores,
                reread=handle in order.reread,
            )
            for handle in self.layout.handles
        )
        features = [name for name, found in _BLOCK_FEATURES.items() if found.search(self.live_text)]
        cooperative = bool(set(features) - {"shared memory"})
        if "blockIdx" in self.live_text and "blockDim" not in self.live_text:
            features.append("cudaBlockIdx() without cudaBlockDim()")
        draws = {self.code.location(n.start) for i in self.instances for n in self.draws(i)}
        is_movable = not (features or draws) and self._only_asks_for_its_block()
        return abi.Facts(
            uses,
            axes,
            tuple(features),
            single_block="threadIdx" in self.live_text and "blockIdx" not in self.live_text,
            cooperative=cooperative,
            draws=tuple(sorted(draws, key=str)),
            draws_per_thread=self._draws_per_thread(draws),
            array_sites=tuple(self.array_sites),
            block_threads=self._block_threads,
            streams=axes == (0,) and is_movable and self._streams(uses),
            refusals=self._notes.refusals,
            spills=self._notes.spills,
            nan_sites=self._notes.nan_sites,
            staged_bytes=4 * self.staging.words,
            may_loop=bool(self.staging.words) and is_movable and not self._notes.spills,
        )

    def _only_asks_for_its_block(self) -> bool:
        """Whether another block could stand in, if only blockIdx were put right."""
        nodes = (node for i in self.instances for node in i.definition.body.walk())
        has_foreign_code = "(" in self.foreign_text or any(n.kind == "opaque" for n in nodes)
        return not has_foreign_code and not _SEES_GRID.search(self.live_text)

    def _streams(self, uses: Sequence[abi.Use]) -> bool:
        """Each thread loads and stores a few elements of its own, with little work between."""
        nodes = [node for i in self.instances for node in i.definition.body.walk()]
        loaded = [use.ownership.cells for use in uses if use.ownership and use.only(abi.LOAD)]
        return (
            not (self.staging.words or any(node.kind == "loop" for node in nodes))
            and sum(node.kind in ("binary", "call") for node in nodes) <= _STREAM_OPERATIONS
            and 0 < sum(map(len, loaded)) <= _STREAM_LOADS
            and all(use.cell_operation == abi.STORE or use.only(abi.LOAD) for use in uses)
        )

    def _draws_per_thread(self, lines: Collection[sig.Location]) -> int:
        """Every atomic on these lines is taped, since a derivative knows them only by line."""
        counts: dict[Instance, int] = {}
        for instance in self.instances:
            parts = {n: 1 for n in instance.atomics if self.code.location(n.start) in lines}
            # A callee that has no count yet is part of a recursion.
            parts |= {node: counts.get(callee, -1) for node, callee in instance.calls.items()}
            parts = {node: count for node, count in parts.items() if count}
            loops = (
                [n for n in instance.definition.body.walk() if n.kind == "loop"] if parts else []
            )
            repeats = any(loop.start < node.start < loop.end for loop in loops for node in parts)
            counts[instance] = -1 if repeats or -1 in parts.values() else sum(parts.values())
        return counts[self.instances[-1]]


def _least_sizes(sites: Iterable[Site]) -> tuple[int, ...]:
    least = [0] * abi.MAX_RANK
    for site in sites:
        for axis, place in enumerate(site.index or () if len(site.handles) == 1 else ()):
            if isinstance(place, int) and place < 1 << 31:
                least[axis] = max(least[axis], place + 1)
    return tuple(least) if any(least) else ()


def _is_uniform(sites: Sequence[Site]) -> bool:
    places = [place for site in sites for place in site.index or [None]]
    is_known = all(len(site.handles) == 1 for site in sites)
    return bool(places) and is_known and all(isinstance(p, int) and p < 1 << 31 for p in places)


def _ownership(sites: Iterable[Site], axes: tuple[int, ...]) -> abi.Ownership | None:
    patterns, cells = set(), set()
    for site in sites:
        is_by_pointer = site.operation == ELEMENT and not site.is_whole
        if site.index is None or len(site.handles) != 1 or is_by_pointer:
            return None
        pattern = tuple(
            place.axis if isinstance(place, Position) and place.name == "global" else -1
            for place in site.index
        )
        patterns.add(pattern)
        cells.add(tuple(place for place, axis in zip(site.index, pattern, strict=True) if axis < 0))
    if len(patterns) != 1 or not axes:
        return None
    (pattern,) = patterns
    if tuple(sorted(axis for axis in pattern if axis >= 0)) != axes:
        return None
    constant = [tuple(place for place in cell if isinstance(place, int)) for cell in cells]
    usable = set(constant) == cells and len(cells) <= MAX_CELLS
    return abi.Ownership(pattern, tuple(sorted(constant)) if usable else ())


def _unused_results(definition: Definition) -> set[Node]:
    """The calls whose results are thrown away, or go to a local that is never read."""
    calls: list[tuple[Node, str]] = []
    reads: Counter[str] = Counter()
    for node in definition.body.walk():
        if node.kind == "name":
            reads[node.text] += 1
        elif node.kind in ("evaluate", "declare") and node.children:
            calls.append((node.children[0].bare(), node.text))
        elif node.kind == "assign":
            target = node.children[0].bare()
            while target.kind == "prefix":
                target = target.children[0].bare()
            if target.kind == "name" and not definition.types.get(target.text, "*").endswith("*"):
                reads[target.text] -= 1
                calls.append((node.children[1].bare(), target.text))
    return {call for call, name in calls if call.kind == "call" and reads[name] == 0}
