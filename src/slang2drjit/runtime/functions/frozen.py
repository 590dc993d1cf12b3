"""A word on the device that `dr.freeze` takes as an input, for the reports of failed checks.

A replay runs no Python, and can write only to its inputs. Those include whatever the frozen
function names, so modules, functions and structs offer the word when Dr.Jit looks into them.
"""

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any

import drjit as dr

from ..values.dtypes import array_types, backend_of
from ..values.structs import REPORTS
from ..values.trees import field_names

_words: dict[str, Any] = {}  # by back end
_offered: dict[str, Any] = {}  # by back end: the last call, known by its dict of keywords


def _is_freezing(frame: FrameType) -> bool:
    return frame.f_code.co_filename == dr.__file__ and "nonlocals_" in frame.f_code.co_varnames


def freezing_frames() -> Iterator[FrameType]:
    """Those of the frozen functions that are being called, the innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if _is_freezing(frame) and "input" in frame.f_locals:  # one that is disabled has none
            yield frame
        frame = frame.f_back


_backend_of = functools.lru_cache(256)(backend_of)


def _backend_among(values: Collection[Any], depth: int = 4) -> str | None:
    """This runs twice in each replay, so it looks near the top first."""
    if backend := next(filter(None, map(_backend_of, map(type, values))), None):
        return backend
    for value in values if depth else ():
        items = value.values() if isinstance(value, Mapping) else value
        if not isinstance(value, Mapping | list | tuple):
            items = [getattr(value, name) for name in field_names(value)]
        if backend := _backend_among(items, depth - 1):
            return backend
    return None


def _backend_of_call(frame: FrameType) -> str | None:
    if not _is_freezing(frame):
        return None
    inputs = frame.f_locals["input"]
    return _backend_among(inputs["args"], 3) or _backend_among(inputs.values())


def _word_for(frame: FrameType) -> Any:
    """None, unless this is the frame of a frozen function. All its inputs are on one device."""
    if not (found := _backend_of_call(frame)):
        return None
    if found not in _words:
        _words[found] = dr.opaque(array_types(found, False).UInt64, 0)
    _offered[found] = frame.f_locals["kwargs"]
    return _words[found]


def _offer(_: object, take: Callable[[int, str, str], None]) -> None:
    if (word := _word_for(sys._getframe(1))) is not None:
        take(word.index, "", "")


def _take_back(_: object, exchange: Callable[[int, str, str], int]) -> None:
    if (word := _word_for(sys._getframe(1))) is not None:
        new = dr.detail.update_indices(word, [exchange(word.index, "", "")])
        _words[backend_of(type(word)) or ""] = new


def offering(base: type) -> type:
    """A subclass for one object, since `dr.freeze` tells such objects apart only by class."""
    hooks = {"_traverse_1_cb_ro": _offer, "_traverse_1_cb_rw": _take_back}
    return type(base.__name__, (base,), {**hooks, "__module__": base.__module__})


class _Fields:
    """A struct's `DRJIT_STRUCT`. To `dr.freeze` alone, the word is one more field."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def __get__(self, *owner: object) -> dict[str, Any]:
        fields, word = self._own.__get__(*owner), _word_for(sys._getframe(1))
        return fields if word is None else {**fields, REPORTS: type(word)}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._own.__reduce__()


def _word_of_a_struct(_: object) -> Any:
    return _word_for(sys._getframe(1))


def make_struct_offer(cls: Any) -> None:
    cls.DRJIT_STRUCT = _Fields(vars(cls)["DRJIT_STRUCT"])
    setattr(cls, REPORTS, property(_word_of_a_struct))


def captured_word(like: type) -> Any:
    """None, unless it is an input of the recording that is being made."""
    backend = backend_of(like) or ""
    is_input = any(x.f_locals["kwargs"] is _offered.get(backend) for x in freezing_frames())
    return _words[backend] if is_input else None


def taken_words() -> Iterator[int]:
    """What each word holds. Afterwards it is zero."""
    for backend, word in _words.items():
        if number := word[0]:
            _words[backend] = dr.opaque(type(word), 0)
            yield number
