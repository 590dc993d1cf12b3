"""A kernel in one mode, and the programs that are built of it."""

from collections.abc import Collection
from dataclasses import replace

from ...build.store.base import Store
from ...model import abi
from ...model import signature as sig
from ...model.errors import GradientError
from ..devices.base import Device, LoadedCode
from .faults import Mailbox


class Pass:
    def __init__(
        self,
        store: Store,
        index: int,
        mode: abi.Mode,
        replay: bool,
        scalar_derivatives: bool,
        checks: str,
    ) -> None:
        self.store = store
        self.kernel = store.kernel(index)
        self.layout = abi.Layout(self.kernel)
        self.facts: abi.Facts = sig.from_json(store.fetch("facts", index, mode, scalar_derivatives))
        self.primal: abi.Facts = sig.from_json(store.fetch("facts", index, "primal", False))
        # What holds for every launch of this pass; a Setup fills in the rest.
        self.variant = abi.Variant(
            index, mode, replay, checks, False, scalar_derivatives, False, False, None, None
        )
        self.dropped = abi.dropped_handles(self.variant, self.facts, self.primal)
        self._programs: dict[tuple[Device, abi.Variant], tuple[LoadedCode, Mailbox]] = {}

    def refuse_for(self, sources: Collection[int]) -> None:
        """Raise if the derivative of one of these cannot be followed. See `abi.Refusal`."""
        for refusal in self.facts.refusals:
            if any(source in sources for source in refusal.sources):
                raise GradientError(refusal.message)

    def program(
        self, device: Device, variant: abi.Variant, block_threads: int
    ) -> tuple[LoadedCode, Mailbox]:
        if (device, variant) not in self._programs:
            code = self.store.fetch(device.product, variant, device.target)
            program = device.load(code, self.kernel.name)
            if self.facts.staged_bytes:
                program.provide_shared(self.facts.staged_bytes)
            self._programs[device, variant] = (
                program,
                Mailbox(device, self.kernel, self.layout, self.facts, variant),
            )
        program, mailbox = self._programs[device, variant]
        if program.max_block_threads < block_threads and not variant.block_threads:
            # A derivative has to run in the blocks of its launch, however many registers it wants.
            return self.program(
                device, replace(variant, block_threads=block_threads), block_threads
            )
        return program, mailbox
