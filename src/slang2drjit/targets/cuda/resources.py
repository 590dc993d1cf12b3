"""What buffers and our networks add to a kernel's facts and to its translation unit."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...model import abi
from ...model import signature as sig
from ...model.errors import UnsupportedCapability

# Of shared memory, a kernel can declare 48 KiB. A launch can ask for more: every GPU with tensor
# cores has 99 KiB for a block, and the largest have 227.
SHARED_BYTES, _USUAL_BYTES, _MOST_BYTES = 48 << 10, 99 << 10, 227 << 10
_MLP_CALL = re.compile(r"s2d_mlp_(?:forward|backward)<([^>]*)>")
_ATOMIC = re.compile(r"(\b(\w+) +\w+ = (?:\(\w[\w ]*\))?atomic[A-Z]\w+\((?:\(\w[\w ]*\*\))?\(&)\(")
_SHARED = re.compile(r"\b__shared__\b")


def declared_operations(
    layout: abi.Layout, code: str, escaped: Collection[int]
) -> Iterator[tuple[int, str]]:
    """Handles, with what is done to them in code that the flow analysis does not follow."""
    for slot, leaf in enumerate(layout.views):
        if slot in layout.buffers and abi.values_of(slot) not in escaped:
            continue
        if isinstance(leaf.type, sig.Buffer):
            yield abi.values_of(slot), abi.LOAD
            if leaf.type.writable:
                is_pointer = leaf.type.kind == "pointer"
                yield abi.values_of(slot), abi.ADDRESS if is_pointer else abi.STORE
        elif isinstance(leaf.type, sig.Holder) and leaf.type.kind.endswith("mlp"):
            yield abi.values_of(slot), abi.LOAD
            if "s2d_mlp_backward" in code:
                yield abi.gradient_of(slot), abi.ACCUMULATE


def _staged_networks(layout: abi.Layout, code: str) -> dict[int, sig.Holder]:
    """The HalfMLPs, by slot."""
    types = (leaf.type for leaf in layout.views) if _MLP_CALL.search(code) else ()
    return {
        slot: type_
        for slot, type_ in enumerate(types)
        if isinstance(type_, sig.Holder) and type_.kind == "half_mlp"
    }


def retype_atomics(code: str) -> str:
    """Slang gives a byte-address buffer the element type of its first atomic, for all of them."""
    return _ATOMIC.sub(r"\1s2d_of<\2>(", code) if "Buffer" in code else code


class Staging(NamedTuple):
    """Where HalfMLPs lie in shared memory, in words and by slot. See include/mlp_tiles.h."""

    words: int
    weights: dict[int, int]
    sums: dict[int, int]  # a network that has no room for these adds straight to global memory


def staging(kernel: sig.Function, layout: abi.Layout, code: str) -> Staging:
    networks = _staged_networks(layout, code)
    words, weights, sums = 0, {}, {}
    for slot, network in networks.items():
        weights[slot] = words
        words += sum(o * i // 2 + o for i, o in _padded_layers(network))
    if 4 * words > _MOST_BYTES:
        raise UnsupportedCapability(
            f"{kernel.name}() ({kernel.location}) needs {4 * words:,} bytes of shared memory for "
            f"the weights of its HalfMLPs, and no GPU has over {_MOST_BYTES:,} for a block. Use a "
            "smaller one, or MLP."
        )
    # The kernel's own shared memory is of a size that we cannot see.
    room = _USUAL_BYTES - (SHARED_BYTES if _SHARED.search(code) else 4 * layout.slots + 16)
    for slot, network in networks.items() if "s2d_mlp_backward" in code else ():
        size = sum(o * i + o for i, o in _padded_layers(network))
        if 4 * (words + size) <= room:
            sums[slot], words = words, words + size
    return Staging(words, weights, sums)


class Additions(NamedTuple):
    defines: list[str]
    headers: list[str]  # in order, around view.h and gradient.h
    before: str  # what every thread runs before and after the kernel
    after: str


def additions(layout: abi.Layout, code: str, staged: Staging) -> Additions:
    has_buffers = "Buffer" in code or "s2d_memory" in code
    headers = [*["buffer.h"] * has_buffers, "view.h", "gradient.h", "runs.h", "derived.h"]
    headers += ["arithmetic.h"]
    headers += ["mlp.h"] * bool(_MLP_CALL.search(code))
    if not (networks := _staged_networks(layout, code)):
        return Additions([], headers, "", "")
    defines = ["#define SLANG_CUDA_ENABLE_HALF 1", f"#define S2D_STAGED_WORDS {staged.words}"]
    for name, places in (("AT", staged.weights), ("SUMS_AT", staged.sums)):
        choices = "".join(f"(slot) == {slot} ? {place} : " for slot, place in places.items())
        defines.append(f"#define S2D_STAGED_{name}(slot) ({choices}0)")
    # Staging does not depend on the activation, so any will do.
    which = [f"<S2DNetwork<{str(n.sizes[:4])[1:-1]}, 0>, {slot}>" for slot, n in networks.items()]
    before = " ".join(f"s2d_stage_network{arguments}(s2d);" for arguments in which)
    after = " ".join(f"s2d_flush_network{arguments}(s2d);" for arguments in which)
    return Additions(defines, headers, before, after)


def _padded_layers(network: sig.Holder) -> Iterator[tuple[int, int]]:
    return ((-(-i // 16) * 16, -(-o // 16) * 16) for i, o in network.layers)
