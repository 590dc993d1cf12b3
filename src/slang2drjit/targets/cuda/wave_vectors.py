"""Size the shared memory of slang.neural's WaveTangledVector, and find the block that it needs.

modules/slang2drjit/wave_vectors.slang puts the declared number of warps into the length of that
memory. Slang's own SharedMemorySize leaves out the outer product of a LinearLayout's backward
pass, and trusts the layer sizes that it is given, so the memory grows to what the layers need.
"""

import re

from ...model import signature as sig
from ...model.errors import UnsupportedCapability
from .resources import SHARED_BYTES

_WARPS_SHIFT = 20  # of a length in units of 16 bytes
# Slang loads a 16 x 8 tile as if it were twice as wide, and a GPU faults on that at the very end.
_OVERREAD = 1024
_POOL = re.compile(r"__shared__ (FixedArray<uint4 ?, (\d{7,})>) +(\w+);")
_VECTOR = re.compile(r"struct (WaveTangledVector_\d+)\s*\{\s*FixedArray<(\w+), (\d+)>")
_BACKWARD = re.compile(r"void s_bwdProp_\w*linearTransform\w*\(.*")
_ELEMENT_BYTES = {"__half": 2, "float": 4, "double": 8}


def size_pools(code: str, kernel: sig.Function) -> tuple[str, int]:
    """The code with true lengths, and the threads that a block must have (0 for any number)."""
    pools = [pool for pool in _POOL.findall(code) if int(pool[1]) >> _WARPS_SHIFT]
    if not pools or not (vectors := _VECTOR.findall(code)):
        return code, 0
    title = f"{kernel.name}() ({kernel.location})"
    warps, *others = {int(length) >> _WARPS_SHIFT for _, length, _ in pools}
    if others:
        raise UnsupportedCapability(f"{title}: its WaveTangledVectors differ in their warp counts.")
    sizes = {name: -(-int(length) // 16) * 16 for name, _, length in vectors}
    element, widest = max(_ELEMENT_BYTES[type_] for _, type_, _ in vectors), max(sizes.values())
    heads = (re.findall(r"\bWaveTangledVector_\d+", head) for head in _BACKWARD.findall(code))
    layers = [(sizes[names[0]], sizes[names[-1]]) for names in heads if names]
    if not layers and "linearTransformBwd" in code:
        layers = [(widest, widest)]
    total = 0
    for type_, length, name in pools:
        is_linear = f"(*&{name})[" in code
        needed = [_forward_bytes(widest, warps, element)] * is_linear
        needed += [_backward_bytes(*layer, warps, element, is_linear) for layer in layers]
        size = max(int(length) % (1 << _WARPS_SHIFT) * 16, 16, *needed) + _OVERREAD
        code = code.replace(type_, f"FixedArray<uint4 , {size // 16}>")
        total += size
    if total > SHARED_BYTES:
        raise UnsupportedCapability(
            f"{title} needs {total} bytes of shared memory for its WaveTangledVectors, and a block "
            f"has {SHARED_BYTES}. Declare fewer than {warps} warps, or narrower layers."
        )
    return code, 32 * warps


def _forward_bytes(width: int, warps: int, element: int) -> int:
    """A strip of the weights, then a tile of results for each warp."""
    return 32 * width + warps * 32 * 16 * element


def _backward_bytes(inputs: int, outputs: int, warps: int, element: int, is_linear: bool) -> int:
    product = 32 * max(inputs, outputs) + warps * max(inputs, 32) * 16 * element
    sum_over_warps = max(warps // 2, 1) * inputs * outputs * element
    bias_sums = warps * (1024 + (256 + outputs) * element)
    outer_product = warps * 64 * (inputs + outputs) * is_linear
    return max(product, sum_over_warps, bias_sums, outer_product)
