"""Built code on disk. The cache is disposable, so any failure to use it is only a miss.

There are no locks. A writer renames a finished file into place, and a reader trusts only a file
whose checksum holds, so racing or killed processes cannot leave anything that misleads another.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from ...model.errors import ArgumentError

DEFAULT_LIMIT_MB = 2048
_ENTRY = re.compile(r"[0-9a-f]{40}\.entry|\.writing-\w+")
_CHECKSUM_BYTES = 32


def folder() -> Path:
    if override := os.environ.get("SLANG2DRJIT_CACHE_DIR"):
        return Path(os.path.expanduser(override)).absolute()
    import platformdirs

    return platformdirs.user_cache_path("slang2drjit", appauthor=False)


def limit_bytes() -> int:
    setting = os.environ.get("SLANG2DRJIT_CACHE_LIMIT_MB") or str(DEFAULT_LIMIT_MB)
    try:
        if (limit := int(float(setting) * (1 << 20))) >= 0:
            return limit
    except (ValueError, OverflowError):
        pass
    raise ArgumentError(f"SLANG2DRJIT_CACHE_LIMIT_MB must be a number of MiB, not '{setting}'.")


def read(key: str) -> bytes | None:
    path = folder() / f"{key}.entry"
    try:
        with open(path, "rb", opener=_open_plain_file) as file:
            # Entries hold code that will run: in a shared folder, trust only this user's own.
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return data


def write(key: str, data: bytes) -> None:
    import tempfile  # a warm load has no use for it

    root, limit, checksum = folder(), limit_bytes(), _checksum(key, data)
    with contextlib.suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(prefix=".writing-", dir=root)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(checksum + data)
            os.replace(partial, root / f"{key}.entry")
        finally:
            Path(partial).unlink(missing_ok=True)
    # Listing a full folder costs more than a build. So draw lots, with the checksum as the dice,
    # to do it about once for each hundredth of the limit that all processes together write.
    if int.from_bytes(checksum, "big") % (limit // 100 + 1) <= _CHECKSUM_BYTES + len(data):
        evict(limit)


def entries() -> list[tuple[float, int, str]]:
    """The time of last use, size and path of each of our files, oldest first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder()) as listing:
        for entry in listing:
            if _ENTRY.fullmatch(entry.name):
                with contextlib.suppress(OSError):
                    found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return sorted(found)


def evict(limit: int) -> None:
    """Remove the entries used longest ago until the rest fit in `limit` bytes."""
    listed = entries()
    total = sum(size for _, size, _ in listed)
    for _, size, path in listed:
        if total <= limit:
            break
        with contextlib.suppress(OSError):
            os.unlink(path)
        total -= size


def _open_plain_file(path: str, flags: int) -> int:
    """Follow no link, and wait for no pipe, that has an entry's name."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0))


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
