"""Carry the failed checks of inlined code, which has no launch to wait for, to `synchronize`."""

from typing import Any, NamedTuple

import drjit as dr

from ...model.errors import nan_error
from ..values import reports
from . import frozen
from .runtime import Code, Trace
from .views import View

_OUTCOMES = {"view": "The read gave zero.", "store": "The store was dropped."}


class _Site(NamedTuple):
    title: str
    mode: str  # the boundsCheck option
    views: tuple[tuple[int, str, Any], ...]  # of the call: the input, its name and its shape
    about: tuple[Any, ...]  # see runtime.py

    def report(self, index: int) -> None:
        kind, location, *details = self.about
        if kind == "nan":
            raise nan_error(self.title, location, details[0], details[1], f"lane {index}")
        where = f"{self.title} at {location}" if location else self.title
        index -= (index >> 31) << 32  # it was most likely negative
        if kind == "iterations":
            problem = (
                f"a loop ran past its [MaxIters({details[0]})], which reverse mode relies on here, "
                "so gradients are NaN. Raise that bound."
            )
            return reports.report(f"{where}: {problem}", "raise")
        problem = f"index {index} is out of range for an array of length {details[0]}."
        for number, name, shape in self.views if kind in _OUTCOMES else ():
            if number == details[0]:
                size = f", which has shape {shape}" if shape else ""
                problem = (
                    f"index {index} is out of range on axis {details[1]} of {name}{size}. "
                    f"{_OUTCOMES[kind]}"
                )
        if self.mode != "off":
            reports.report(f"{where}: {problem}", self.mode)


# By call: a word on the device, which holds the number of a site and an index; and those sites.
_watches: dict[tuple[Any, ...], tuple[Any, list[_Site]]] = {}
# All recordings share one word, so their sites are numbered together.
_recorded_sites: list[_Site] = []
_recorded_starts: dict[tuple[Any, ...], int] = {}


def note(title: str, code: Code, mode: str, trace: Trace, inputs: list[Any], fault: Any) -> None:
    if mode == "off" and all(about[0] in (*_OUTCOMES, "array") for about in code.sites):
        return
    site, index = fault
    uint64, is_frozen = dr.uint64_array_t(type(site)), dr.flag(dr.JitFlag.FreezingScope)
    views = tuple(
        (i, x.title.rpartition(": ")[2], None if is_frozen else x.shape)
        for i, x in enumerate(inputs)
        if isinstance(x, View)
    )
    key = (code.run, mode, uint64, views)
    if is_frozen and (word := frozen.captured_word(uint64)) is not None:
        if key not in _recorded_starts:
            _recorded_starts[key] = len(_recorded_sites)
            _recorded_sites.extend(_Site(title, mode, views, about) for about in code.sites)
        number = site + _recorded_starts[key]
    else:
        key += (object(),) * is_frozen  # a recording cannot write to the word of an earlier one
        if key not in _watches:
            _watches[key] = dr.zeros(uint64, 1), [_Site(title, mode, views, x) for x in code.sites]
        word, number = _watches[key][0], site
    kind = type(word)
    # In any other mode, Dr.Jit would first evaluate the last call's write.
    active = dr.mask_t(kind)((site != 0) & trace.lanes)
    dr.scatter(word, kind(number) << 32 | kind(index), 0, active, dr.ReduceMode.Permute)


def _report(word: int, sites: list[_Site]) -> None:
    if word:
        sites[(word >> 32) - 1].report(word & 0xFFFFFFFF)


def _poll() -> None:
    while _watches:
        word, sites = _watches.pop(next(iter(_watches)))
        _report(word[0], sites)
    for word in frozen.taken_words() if _recorded_sites else ():
        _report(word, _recorded_sites)


reports.watch(_poll)
