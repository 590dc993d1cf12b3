"""What Slang reads and writes through: a snapshot and a buffer, not the disk."""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from ..sources import reveal
from .binding import Binding, decode

_NO_INTERFACE = -0x7FFFBFFE
_NOT_FOUND = -0x7DFFFFFB


class _Object:
    """A COM object with these methods after IUnknown's. It lives as long as Python keeps it."""

    def __init__(self, *methods: Any) -> None:
        count_reference = CFUNCTYPE(c_uint, c_void_p)(lambda _: 1)
        query = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)(lambda *_: _NO_INTERFACE)
        self._methods = query, count_reference, count_reference, *methods
        addresses = [ctypes.cast(method, c_void_p) for method in self._methods]
        self._table = (c_void_p * len(addresses))(*addresses)
        self._object = c_void_p(ctypes.addressof(self._table))
        self.address = ctypes.addressof(self._object)


class FileSystem(_Object):
    """An `ISlangFileSystem` whose files are whatever `load` returns for an absolute path."""

    def __init__(self, slang: Binding, load: Callable[[str], bytes | None]) -> None:
        self.error: Exception | None = None  # raised by `load`; it cannot unwind through Slang

        def load_file(_: int, path: bytes, blob: "ctypes._Pointer[c_void_p]") -> int:
            try:
                data = load(os.path.abspath(reveal(decode(path).replace("\\", "/"))))
            except Exception as error:
                self.error, data = self.error or error, None
            if data is None:
                return _NOT_FOUND
            blob[0] = slang.pointer("slang_createBlob", data, len(data))
            return 0

        super().__init__(
            CFUNCTYPE(c_void_p, c_void_p, c_void_p)(lambda *_: None),
            CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_void_p))(load_file),
        )


class Writer(_Object):
    """An `ISlangWriter` that keeps what is passed to its `write`."""

    def __init__(self) -> None:
        self.data = data = bytearray()

        def write(_: int, characters: int, count: int) -> int:
            data.extend(ctypes.string_at(characters, count))
            return 0

        unused = CFUNCTYPE(c_size_t, c_void_p)(lambda _: 0)
        writes = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)(write)
        super().__init__(unused, unused, writes, unused, unused, unused)
