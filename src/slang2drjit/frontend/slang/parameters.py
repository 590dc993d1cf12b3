"""Read a module's shader parameters, and the attributes of its entry points, by reflection."""

import ctypes
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from ...model import signature as sig
from ..shaders import CBUFFER, STAGE, THREADS
from .binding import Binding

_NO_DIFF = 1  # from slang.h


def read_globals(
    slang: Binding, layout: int, homes: Mapping[int, str], read: Callable[[int], sig.Variable]
) -> tuple[sig.Variable, ...]:
    """Each field of a cbuffer is one. Those that share a name get their home before it."""
    found: list[tuple[str, sig.Variable]] = []
    for i in range(slang.integer("spReflection_GetParameterCount", layout)):
        parameter = slang.pointer("spReflection_GetParameterByIndex", layout, i)
        variable = slang.pointer("spReflectionVariableLayout_GetVariable", parameter)
        home, own = homes.get(variable, ""), [variable]
        if group := re.search(rf"{CBUFFER}(\w+)", read(variable).type.name):
            buffer = slang.pointer("spReflectionVariable_GetType", variable)
            struct = slang.pointer("spReflectionType_GetElementType", buffer)
            fields = range(slang.integer("spReflectionType_GetFieldCount", struct))
            home = group[1]
            own = [slang.pointer("spReflectionType_GetFieldByIndex", struct, k) for k in fields]
        for handle in own:
            no_diff = bool(slang.pointer("spReflectionVariable_FindModifier", handle, _NO_DIFF))
            given = read(handle)
            found.append((home, sig.Variable(given.name, given.type, no_diff, is_global=True)))
    names = Counter(x.name for _, x in found)
    return tuple(
        replace(x, name=f"{home}.{x.name}") if names[x.name] > 1 else x for home, x in found
    )


def stage_and_threads(
    slang: Binding, attributes: Mapping[str, int]
) -> tuple[str, tuple[int, int, int]]:
    stage, threads = "compute", [ctypes.c_int(1) for _ in range(3)]
    if STAGE in attributes:
        get = "spReflectionUserAttribute_GetArgumentValueString"
        stage = slang.text(get, attributes[STAGE], 0, None).strip('"').lower()
    for axis, size in enumerate(threads if THREADS in attributes else ()):
        get = "spReflectionUserAttribute_GetArgumentValueInt"
        count = slang.integer("spReflectionUserAttribute_GetArgumentCount", attributes[THREADS])
        if axis < count and slang.integer(get, attributes[THREADS], axis, ctypes.byref(size)):
            size.value = 0  # it is no constant until link time, which a launch reports
    x, y, z = (size.value for size in threads)
    return stage, (x, y, z)
