"""The Slang modules that come with the package, and the source that gets them unasked."""

import functools
import os
import re
from pathlib import Path

from .sources import Unit
from .tokens import tokenize

FOLDER = str(Path(__file__).absolute().parent / "modules")

# In a snapshot, this path says that the source needs more of textures than ours have.
STOCK_TEXTURES = os.path.join(os.sep, "<stock textures>")

# These are macros for the user's source only.
_OWN_NAMES = "#undef fwd_diff\n#undef bwd_diff\n#line 1\n"
_TEXTURES = {
    "textures": re.compile(r"(?:Texture|Sampler)(?:[123]D|Cube)(?:Array)?|SamplerState"),
    "images": re.compile(r"R?WTexture[123]D(?:Array)?|(?:RW|(?:Append|Consume)Structured)?Buffer<"),
}


def is_shipped(path: str) -> bool:
    return path.startswith(FOLDER + os.sep)


def read(path: str, unit: Unit) -> bytes | None:
    """Defines reach every module, and a user's `N` or `T` must not change ours."""
    if not os.path.isfile(path):
        return None
    return unit.without_defines(_OWN_NAMES + Path(path).read_text(encoding="utf-8")).encode()


@functools.lru_cache(maxsize=64)
def texture_modules(text: str | None) -> tuple[str, ...]:
    """Those that have a type which it names."""
    if not text or not any(pattern.search(text) for pattern in _TEXTURES.values()):
        return ()
    code = " ".join(token.text for token in tokenize(text) if token.kind != "string")
    words = {*re.findall(r"\w+", code), *re.findall(r"\w+<", code.replace(" <", "<"))}
    return tuple(name for name, x in _TEXTURES.items() if any(map(x.fullmatch, words)))


def implied_imports(text: str, textures: bool) -> str:
    """To append to a file. What a module imports hides Slang's own types of the same name."""
    wanted = [*texture_modules(text) * textures, *["wave_vectors"] * ("WaveTangledVector" in text)]
    return "".join(f"\nimport slang2drjit.{name};" for name in wanted)
