"""Put Slang's accesses to buffers and shader parameters into the form that later stages read."""

import re

# These take only global memory, and hide a load behind pointer casts.
_CACHED_LOAD = re.compile(r"(\w = )(?:__ldg|slang_ldg_\d+)\(")
_TEXEL_INDEX = re.compile(r"\buint (\w+) = \(s2d_texel<(\w+) *>")  # see images.slang


def with_plain_accesses(text: str) -> str:
    if "SLANG_globalParams" not in text and "StructuredBuffer" not in text:
        return text
    return _TEXEL_INDEX.sub(r"\2 \1 = (", _CACHED_LOAD.sub(r"\1*(", text))
