"""The file system that Slang sees: a snapshot, not the disk."""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_uint, c_void_p

from ..sources import reveal
from .binding import Binding, decode

_NO_INTERFACE = -0x7FFFBFFE
_NOT_FOUND = -0x7DFFFFFB


class FileSystem:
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

        count_reference = CFUNCTYPE(c_uint, c_void_p)(lambda _: 1)
        self._methods = (
            CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)(lambda *_: _NO_INTERFACE),
            count_reference,
            count_reference,
            CFUNCTYPE(c_void_p, c_void_p, c_void_p)(lambda *_: None),
            CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_void_p))(load_file),
        )
        self._table = (c_void_p * 5)(*(ctypes.cast(m, c_void_p) for m in self._methods))
        self._object = c_void_p(ctypes.addressof(self._table))
        self.address = ctypes.addressof(self._object)
