"""Source files as editors save them, and the snapshot that a module is built from."""

import contextlib
import functools
import hashlib
import math
import os
import re
from dataclasses import dataclass

from ..model.errors import CompileError
from ..model.limits import MAX_SOURCE_BYTES
from ..model.signature import record, to_json
from .tokens import tokenize

_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# In Slang the directive sits inside a string, where its quotes may be escaped.
_CUDA_INCLUDE = re.compile(r'#[ \t]*include[ \t]*\\?["<]([^"<>\\\n]+)\\?[">]')
_AWKWARD = '"?\\'.replace(os.sep, "")
_WINDOWS_PLACE = re.compile(r"(?:(?<!\S)[A-Za-z]:|^/|(?<=--> )/)[/\\][^:\n]*(?=:\d)", re.M)
_STAND_INS = 0xF000  # Unicode's private use area

# The text of every path that the compiler asked for. None records that nothing was there, so
# that a new file which would shadow an import counts as a change.
Snapshot = dict[str, str | None]


@record
@dataclass(frozen=True)
class Unit:
    """A main file and the options that decide what it means."""

    path: str
    text: str | None = None  # for source that is in no file
    defines: tuple[tuple[str, str], ...] = ()
    include_paths: tuple[str, ...] = ()
    slang_flags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    fast_math: bool = False
    nan_check: bool = False

    @property
    def macros(self) -> list[str]:
        """The names that are defined for every file."""
        return [*dict(self.defines), *re.findall(r"(?:^| )-D ?(\w+)", " ".join(self.slang_flags))]

    def without_defines(self, text: str) -> str:
        undefined = "".join(f"#undef {name}\n" for name in self.macros)
        return f"#pragma warning(disable: 15401)\n{undefined}#line 1\n{text}"

    def read(self, path: str) -> str | None:
        if path == self.path and self.text is not None:
            return _checked(path, self.text.encode("utf-8", "replace"), "utf-8")
        return read(path)


def read(path: str) -> str | None:
    """The text of a file, or None if there is no such file."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise CompileError(f"{path}: cannot be read: {error.strerror}.") from None
    return _checked(path, data)


def _checked(path: str, data: bytes, encoding: str | None = None) -> str:
    if len(data) > MAX_SOURCE_BYTES:
        raise CompileError(f"{path}: a source file may hold at most {MAX_SOURCE_BYTES >> 20} MiB.")
    text = data.decode(encoding) if encoding else _decode(data)
    if "\0" in text:
        raise CompileError(f"{path}: this is not a text file.")
    return normalise(text)


def normalise(text: str) -> str:
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\xa0", " ").removesuffix("\n").removesuffix("\x1a") + "\n"


def _decode(data: bytes) -> str:
    is_wide = b"\0" in data  # as any source in UTF-16 or UTF-32 is, since it has ASCII in it
    if not is_wide:
        with contextlib.suppress(UnicodeDecodeError):  # the usual file need not wait for the import
            return data.decode("utf-8")
    from charset_normalizer import from_bytes

    # Source code may look like noise to it, so no threshold rules an encoding out.
    found = from_bytes(
        data, cp_isolation=_NARROW + _WIDE * is_wide, threshold=math.inf, preemptive_behaviour=False
    ).best()
    return data.decode("cp1252", "replace") if found is None else str(found)


def cuda_headers(unit: Unit, files: Snapshot, *, record: bool = False) -> dict[str, str]:
    """The user's headers that inline CUDA includes, by the names that it includes them by.

    With `record`, they are read from disk and added to `files`.
    """
    flag_paths = [flag[2:] for flag in unit.cuda_flags if flag.startswith("-I")]
    search = [os.path.dirname(unit.path), *unit.include_paths, *flag_paths]
    pending = [(p, _strings(t)) for p, t in files.items() if t and "__requirePrelude" in t]
    headers: dict[str, str] = {}
    first: dict[str, str] = {}  # where each was found
    while pending:
        includer, text = pending.pop()
        for name in _CUDA_INCLUDE.findall(text):
            for folder in (os.path.dirname(includer), *search):
                path = os.path.normpath(os.path.join(folder, name))
                if record and path not in files:
                    files[path] = read(path)
                if (header := files.get(path)) is None:
                    continue
                if name not in headers:
                    headers[name], first[name] = header, path
                    pending.append((path, header))
                elif header != headers[name]:
                    raise CompileError(
                        f"{includer}: error: Inline CUDA includes both {path} and {first[name]} as "
                        f'"{name}". NVRTC knows headers by name alone, so rename one.'
                    )
                break
    return headers


@functools.lru_cache(maxsize=64)
def _strings(text: str) -> str:
    """The parts of a Slang file where inline CUDA can be: not Slang's own includes."""
    tokens = (token.text for token in tokenize(text) if token.kind in ("string", "directive"))
    return "\n".join(token for token in tokens if not _CUDA_INCLUDE.match(token))


def disguise(path: str) -> str:
    """A path as Slang is told it, which splits at backslashes and pastes paths into `#line`."""
    return path.replace(os.sep, "/").translate({ord(c): _STAND_INS + ord(c) for c in _AWKWARD})


def reveal(path: str) -> str:
    return _restored(path).replace("/", os.sep)


def reveal_places(messages: str) -> str:
    """A compiler's messages, with the paths in them as the user knows them."""
    return _WINDOWS_PLACE.sub(lambda path: path[0].replace("/", os.sep), _restored(messages))


def _restored(text: str) -> str:
    if text.isascii():
        return text
    return text.translate({_STAND_INS + ord(c): ord(c) for c in _AWKWARD})


def digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:40]
