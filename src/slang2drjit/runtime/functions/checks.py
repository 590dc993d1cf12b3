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
    is_recorded: bool = False

    def report(self, index: int) -> None:
        kind, location, *details = self.about
        if kind == "nan":
            lane = "a frozen function" if self.is_recorded else f"lane {index}"
            raise nan_error(self.title, location, details[0], details[1], lane)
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
_due: list[tuple[_Site, int]] = []  # what is left to report after an error
_IS_A_CAUSE = 1 << 62  # a word keeps its largest value, and a NaN that was passed in is no cause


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
            _recorded_sites.extend(_Site(title, mode, views, x, True) for x in code.sites)
        number = site + _recorded_starts[key]
    else:
        key += (object(),) * is_frozen  # a recording cannot write to the word of an earlier one
        if key not in _watches:
            sites = [_Site(title, mode, views, x, is_frozen) for x in code.sites]
            _watches[key] = dr.zeros(uint64, 1), sites
        word, number = _watches[key][0], site
    kind = type(word)
    value = kind(number) << 32 | kind(index) | _IS_A_CAUSE
    for k, about in enumerate(code.sites, 1):
        if _was_given(about):
            value = dr.select(site == k, value ^ _IS_A_CAUSE, value)
    active = dr.mask_t(kind)((site != 0) & trace.lanes)
    dr.scatter_reduce(dr.ReduceOp.Max, word, value, 0, active, dr.ReduceMode.Direct)


def _was_given(about: tuple[Any, ...]) -> bool:
    return about[0] == "nan" and about[2]


def _poll() -> None:
    found = [(word[0], sites) for word, sites in _watches.values()]
    _watches.clear()
    found += [(word, _recorded_sites) for word in (frozen.taken_words() if _recorded_sites else ())]
    for word, sites in found:
        if word:
            _due.append((sites[((word & ~_IS_A_CAUSE) >> 32) - 1], word & 0xFFFFFFFF))
    if any(site.about[0] == "nan" and not _was_given(site.about) for site, _ in _due):
        _due[:] = [x for x in _due if not _was_given(x[0].about)]  # they only passed it on
    while _due:
        site, index = _due.pop(0)
        site.report(index)


reports.watch(_poll)
