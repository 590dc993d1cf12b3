"""ctypes access to Slang's C functions and COM objects."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from typing import Any

_RESULTS: dict[str, Any] = {
    "pointer": c_void_p,
    "int": c_int,
    "uint": c_uint,
    "size": c_size_t,
    "text": c_char_p,
    "flag": ctypes.c_bool,
}


class Binding:
    """`binding.pointer("spCreateSession", None)` calls a function; the method names its result.

    Every argument that is used here fits a machine word, so none needs a declared type.
    """

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._functions: dict[str, Any] = {}

    def _call(self, result: str, name: str, arguments: tuple[Any, ...]) -> Any:
        if name not in self._functions:
            self._functions[name] = getattr(self._library, name)
            self._functions[name].restype = _RESULTS[result]
        return self._functions[name](*map(_word, arguments))

    def pointer(self, name: str, *arguments: Any) -> int:
        return self._call("pointer", name, arguments) or 0

    def integer(self, name: str, *arguments: Any) -> int:
        return self._call("int", name, arguments)

    def size(self, name: str, *arguments: Any) -> int:
        return self._call("size", name, arguments)

    def flag(self, name: str, *arguments: Any) -> bool:
        return self._call("flag", name, arguments)

    def text(self, name: str, *arguments: Any) -> str:
        return decode(self._call("text", name, arguments))

    def output(self, name: str, *arguments: Any) -> int:
        """Call a function that returns a pointer through its last parameter."""
        result = c_void_p()
        self.integer(name, *arguments, ctypes.byref(result))
        return result.value or 0


class SourceLocation(ctypes.Structure):
    _fields_ = (("path", c_char_p), ("line", c_int64), ("column", c_int64))


def method(instance: int, slot: int, result: str, *arguments: Any) -> Any:
    """Call a COM method by its place in the virtual table, as `slang.h` declares it."""
    table = ctypes.cast(instance, POINTER(POINTER(c_void_p)))[0]
    function = ctypes.CFUNCTYPE(_RESULTS[result])(table[slot])
    return function(c_void_p(instance), *map(_word, arguments))


def release(instance: int) -> None:
    method(instance, 2, "uint")


def take_blob(blob: int) -> bytes:
    if not blob:
        return b""
    data = ctypes.string_at(method(blob, 3, "pointer"), method(blob, 4, "size"))
    release(blob)
    return data


def decode(text: bytes | None) -> str:
    return (text or b"").decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _word(argument: Any) -> Any:
    if isinstance(argument, str):
        return encode(argument)
    return c_void_p(argument) if isinstance(argument, int) else argument
