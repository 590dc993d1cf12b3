"""Put Slang's accesses to buffers and shader parameters into the form that later stages read."""

import re

# These take only global memory, and hide a load behind pointer casts.
_CACHED_LOAD = re.compile(r"(\w = )(?:__ldg|slang_ldg_\d+)\(")
# A buffer in an interface value keeps only what Slang's own buffers have. See buffer.h.
_UNPACKED = re.compile(
    r"slang_bit_cast(?=<(?:RW)?(?:Structured|ByteAddress)Buffer\b[^(*]*\(make_uint4)"
)
_TEXEL_INDEX = re.compile(r"\buint (\w+) = \(s2d_texel<(\w+) *>")  # see images.slang


def with_plain_accesses(text: str) -> str:
    if "SLANG_globalParams" not in text and "Buffer" not in text:
        return text
    text = _UNPACKED.sub("s2d_unpacked", text)
    return _TEXEL_INDEX.sub(r"\2 \1 = (", _CACHED_LOAD.sub(r"\1*(", text))
