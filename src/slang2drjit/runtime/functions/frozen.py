"""A word on the device that `dr.freeze` takes as an input, for the reports of failed checks.

A replay runs no Python, and can write only to its inputs. Those include whatever the frozen
function names, so a module offers the word when Dr.Jit looks into it for arrays.
"""

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any

import drjit as dr

from ..values.dtypes import array_types, backend_of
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


def offer(_: object, take: Callable[[int, str, str], None]) -> None:
    """A module's `_traverse_1_cb_ro`. All inputs of a frozen function must be on one device."""
    frame = sys._getframe(1)
    if backend := _backend_of_call(frame):
        if backend not in _words:
            _words[backend] = dr.opaque(array_types(backend, False).UInt64, 0)
        _offered[backend] = frame.f_locals["kwargs"]
        take(_words[backend].index, "", "")


def take_back(_: object, exchange: Callable[[int, str, str], int]) -> None:
    """A module's `_traverse_1_cb_rw`."""
    if backend := _backend_of_call(sys._getframe(1)):
        word = _words[backend]
        _words[backend] = dr.detail.update_indices(word, [exchange(word.index, "", "")])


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
