"""The bytes of a bundle, as docs/deployment.md describes them.

Every later release must open what an earlier one wrote. So `FORMAT` covers more than this file:
the records of signature.py and abi.py, the kernel arguments of abi.py and include/view.h, and
functions/runtime.py. A record may gain a field with a default. Any other change to those needs a
new `FORMAT`, and the old behaviour kept for old bundles.
"""

import hashlib
import os
import struct
from dataclasses import dataclass
from typing import Any

from ...model import abi as abi  # declares records that a bundle holds
from ...model import signature as sig
from ...model.errors import BundleError
from ...model.version import __version__

FORMAT = 1
MAX_BYTES = 1 << 30
MAGIC = b"\x89S2D\r\n\x1a\n"  # a transfer in text mode would change it

_HEADER = struct.Struct("<8sIQQ")  # magic, format, size of the file, size of the manifest
_CHECKSUM_BYTES = 32
_REPAIR = "Copy it again, or rebuild it with `slang2drjit bundle`."


@sig.record
@dataclass(frozen=True)
class BundleEntry:
    """The answer to one request: a range of the data, or the error that building it gave."""

    request: tuple[Any, ...]
    start: int = 0
    size: int = 0
    error: str = ""  # the name of an exception class
    message: str = ""


@sig.record
@dataclass(frozen=True)
class BundleManifest:
    release: str
    path: str
    targets: tuple[str, ...]
    machine: str  # what the CPU code is for, such as linux-x86_64
    output_args: tuple[tuple[str, tuple[str, ...]], ...]
    output_shapes: tuple[tuple[str, tuple[tuple[str, tuple[int, ...]], ...]], ...]
    backend: str | None
    bounds_check: str
    signature: sig.ModuleSignature
    entries: tuple[BundleEntry, ...]


def pack(manifest: bytes, data: bytes) -> bytes:
    """Nothing is compressed: zlib's output differs from one system to another."""
    size = _HEADER.size + len(manifest) + len(data) + _CHECKSUM_BYTES
    if size > MAX_BYTES:
        raise BundleError(
            f"The bundle would pass the limit of {MAX_BYTES >> 20} MiB. Name fewer targets, or "
            "split the module."
        )
    content = _HEADER.pack(MAGIC, FORMAT, size, len(manifest)) + manifest + data
    return content + hashlib.sha256(content).digest()


def read(path: str) -> bytes:
    if not os.path.isfile(path):
        problem = "is not a file" if os.path.exists(path) else "does not exist"
        raise BundleError(f"{path} {problem}. Make a bundle with `slang2drjit bundle`.")
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise BundleError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a bundle.")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise BundleError(f"{path} cannot be read: {error.strerror}.") from None


def unpack(content: bytes, name: str) -> tuple[BundleManifest, memoryview]:
    """The manifest, and the data that its entries point into."""
    if not MAGIC.startswith(content[: len(MAGIC)]):
        raise BundleError(
            f"{name} is not a bundle, or its first bytes were altered. Make one with "
            "`slang2drjit bundle`; for Slang source, use loadModule."
        )
    if len(content) < _HEADER.size + _CHECKSUM_BYTES:
        raise BundleError(f"{name} is truncated: it has only {len(content)} bytes. {_REPAIR}")
    _, version, size, manifest_size = _HEADER.unpack_from(content)
    if len(content) < size:
        raise BundleError(f"{name} is truncated: it has {len(content)} of {size} bytes. {_REPAIR}")
    body = memoryview(content)[:-_CHECKSUM_BYTES]
    if hashlib.sha256(body).digest() != content[-_CHECKSUM_BYTES:]:
        raise BundleError(f"{name} was altered: its checksum does not match. {_REPAIR}")
    upgrade = "Upgrade slang2drjit, or rebuild it with this release."
    if version > FORMAT:
        raise BundleError(
            f"{name} has the newer format {version}, and slang2drjit {__version__} reads up to "
            f"{FORMAT}. {upgrade}"
        )
    end = _HEADER.size + manifest_size
    try:
        manifest = sig.from_json(content[_HEADER.size : end])
        if not isinstance(manifest, BundleManifest):
            raise TypeError("it is not a manifest")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise BundleError(
            f"{name} has a manifest that slang2drjit {__version__} cannot read ({error}), so a "
            f"newer release may have built it. {upgrade}"
        ) from None
    return manifest, body[end:]
