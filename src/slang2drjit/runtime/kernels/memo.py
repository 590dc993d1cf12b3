"""Keep what was worked out for recent shapes. They may differ at every launch, so not for all."""

from typing import Any, TypeVar

_T = TypeVar("_T")
_MAX_ENTRIES = 256


def remember(memo: dict[Any, _T], key: Any, value: _T) -> _T:
    if len(memo) >= _MAX_ENTRIES:
        memo.clear()
    memo[key] = value
    return value
