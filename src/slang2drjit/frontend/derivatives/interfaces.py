"""Refuse the tangents of interface values that Slang's CUDA would read from the wrong place.

A value whose type is chosen at run time is kept in words, as many as the largest type needs. Slang
writes its tangent after all of those, but reads it from just after the value's own.
"""

import re

from ...model.errors import GradientError

WRONG_TANGENT = (
    "Slang's forward mode loses the tangent of an interface value that is chosen at run time, if "
    "its types differ in size."
)
_BODY = rb"\w+\([^{]*\{([^}]*)\}"
_PACKS = re.compile(rb"__device__ (AnyValue\d+) packAnyValue\w+\(Tuple_[^{]*\{([^}]*)\}")
_UNPACKS = re.compile(rb"__device__ DiffPair\w+ unpack(AnyValue\d+)" + _BODY)
_WRITTEN_AT = re.compile(rb"field(\d+)_\d+ = \(&\w+->value1_\d+\)->field0_")
_READ_FROM = re.compile(rb"->differential_\d+\b.*->field(\d+)_")


def raise_if_misplaced(path: str, code: bytes) -> None:
    written = {
        (kind, at) for kind, body in _PACKS.findall(code) for at in _WRITTEN_AT.findall(body)
    }
    for kind, body in _UNPACKS.findall(code):
        read = _READ_FROM.search(body)
        if read and any(other == kind and at != read[1] for other, at in written):
            raise GradientError(
                f"{path}: {WRONG_TANGENT} Pad them to one size, or use reverse mode (dr.backward)."
            )
