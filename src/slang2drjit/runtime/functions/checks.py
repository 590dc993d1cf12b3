"""Carry the failed checks of inlined code, which has no launch to wait for, to `synchronize`."""

from typing import Any

import drjit as dr

from ..values import reports
from .runtime import Code, Trace
from .views import View


class _Watch:
    """A word on the device for calls that can be reported in the same terms."""

    def __init__(self, title: str, code: Code, views: dict[int, Any], mode: str, word: Any) -> None:
        self._title, self._sites, self._views, self._mode = title, code.sites, views, mode
        self.word = word

    def poll(self) -> None:
        site, index = divmod(self.word[0], 1 << 32)
        if site:
            reports.report(self._message(index, *self._sites[site - 1]), self._mode)

    def _message(self, index: int, kind: str, location: str, *details: int) -> str:
        where = f"{self._title} at {location}" if location else self._title
        index -= (index >> 31) << 32  # it was most likely negative
        if kind == "iterations":
            return f"{where}: a loop ran past its [MaxIters({details[0]})], so gradients are NaN."
        if kind == "array":
            return f"{where}: index {index} is out of range for an array of length {details[0]}."
        name, shape = self._views[details[0]]
        return (
            f"{where}: index {index} is out of range on axis {details[1]} of {name}, "
            f"which has shape {shape}. The read gave zero."
        )


_watches: dict[tuple[Any, ...], _Watch] = {}


def note(title: str, code: Code, mode: str, trace: Trace, inputs: list[Any], fault: Any) -> None:
    # A frozen function may write only to its own inputs.
    if mode == "off" or dr.flag(dr.JitFlag.FreezingScope):
        return
    uint64 = dr.uint64_array_t(type(fault[0]))
    views = {
        i: (x.title.rpartition(": ")[2], x.shape)
        for i, x in enumerate(inputs)
        if isinstance(x, View)
    }
    key = (code.run, mode, uint64, *views.values())
    if key not in _watches:
        _watches[key] = _Watch(title, code, views, mode, dr.zeros(uint64, 1))
    site, index = fault
    word = uint64(site) << 32 | uint64(index)
    # In any other mode, Dr.Jit would first evaluate the last call's write.
    dr.scatter(_watches[key].word, word, 0, (site != 0) & trace.lanes, dr.ReduceMode.Permute)


def _poll() -> None:
    while _watches:
        _watches.pop(next(iter(_watches))).poll()


reports.watch(_poll)
