"""Read what a kernel's checks found, and put it into words."""

import itertools

from ...model import abi
from ...model import signature as sig
from ...model.errors import nan_error
from ..devices.base import Device
from ..values import reports

_epochs = itertools.count(1)


class Mailbox:
    """Where one program's first fault is written. Looking costs no wait."""

    def __init__(
        self,
        device: Device,
        kernel: sig.Function,
        layout: abi.Layout,
        facts: abi.Facts,
        variant: abi.Variant,
    ) -> None:
        self.words = device.shared_words(abi.REPORT.size // 4)
        self._layout, self._sites, self._checks = layout, facts.array_sites, variant.checks
        self._name, self._mode, self._nan_sites = kernel.name, variant.mode, facts.nan_sites
        derivative = "" if variant.mode == "primal" else f", in its {variant.mode} pass"
        self._title = f"{kernel.name}() ({kernel.location.short}){derivative}"
        self._open()
        if not device.waits:
            reports.watch(self.poll)

    def _open(self) -> None:
        self.words[0] = 0
        self.epoch = next(_epochs)

    def poll(self) -> None:
        if self.words[0]:
            _, kind, subject, count, *numbers = abi.REPORT.unpack(self.words)
            self._open()
            if kind == abi.NOT_FINITE:
                where, is_given = self._nan_sites[subject - 1]
                if is_given:
                    reports.poll_all()  # a function or an earlier launch may have made it
                thread = f"thread {tuple(numbers[:count])}"
                raise nan_error(f"{self._name}()", where, is_given, self._mode, thread)
            message = self._describe(kind, subject, count, *numbers)
            reports.report(f"{self._title}: {message}", self._checks)

    def _describe(self, kind: int, subject: int, count: int, *numbers: int) -> str:
        # An index past 2^31 was, far more likely, negative.
        index = [n - (n >> 31 << 32) for n in numbers[:count]]
        if kind == abi.MAX_ITERS:  # only kernels in bundles of format 1 report this
            return (
                f"a loop ran more often than its [MaxIters] allows, near {self._sites[subject]}. "
                "The gradient is wrong until that bound is raised."
            )
        if kind == abi.LOCAL_ARRAY:
            place = self._sites[subject]
            return f"index {index[0]} is out of range for an array of {index[1]}, at {place}."
        name, shape = self._layout.views[subject].name, numbers[6 : 6 + numbers[5]]
        if subject in self._layout.buffers and (count == 1 or 0 <= index[1] < shape[1]):
            index, shape = index[:1], shape[:1]  # the user does not count a buffer's scalars
        if kind == abi.TOO_FEW_INDICES:
            return (
                f"'{name}' has shape {shape}, but is indexed as {index}. That covers only the "
                "first column; index every axis, or pass it flat."
            )
        if kind == abi.REPEATED:
            return f"loadOnce or storeOnce is repeated on '{name}' at {index}. Use load or store."
        return f"index {index} is out of range for '{name}', of shape {shape}."
