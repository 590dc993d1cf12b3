"""The memory for a derivative's logs whose length only a launch can tell. See derived.h."""

from typing import Any

import drjit as dr

from ...model.abi import values_of
from ...model.errors import GradientError
from ..devices import core
from ..devices.base import Device
from .passes import Pass

_FIRST_WORDS = 1 << 22  # between all threads


class Spill:
    def __init__(self, pass_: Pass, device: Device, types: Any, threads: int) -> None:
        self.handle = values_of(len(pass_.layout.views))
        self._pass, self._device, self._types, self._threads = pass_, device, types, threads
        self._words = min(max(_FIRST_WORDS // max(threads, 1), 16), 4096)  # for each thread

    def allocate(self) -> Any:
        length = 2 + (self._words * self._threads + 1) // 2
        if length >> 32 or 16 * length > self._device.memory_bytes:
            raise GradientError(
                f"{self._pass.facts.spills[0]}: reverse mode has to record "
                f"{8 * length / 2**30:.1f} GiB of what this loop loads from memory that changes "
                "later, or gets from other threads. Launch fewer threads at a time, or give it a "
                "[BackwardDerivative]."
            )
        memory = dr.opaque(self._types.UInt64, 0, length)
        with core.unmasked(memory):
            dr.scatter(memory, self._words, self._types.UInt(0))
        dr.eval(memory)
        return memory

    def was_enough(self, memory: Any) -> bool:
        """This waits for the launch. If not, the next allocation is larger."""
        needed = memory[1]
        self._words = max(self._words, needed + needed // 4)
        return not needed
