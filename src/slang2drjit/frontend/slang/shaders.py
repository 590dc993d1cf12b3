"""Compile the Slang that an export generates. None of the user's options apply to it."""

import ctypes

from ...model.errors import CompileError
from .binding import Binding, encode, take_blob

_SLANG_LANGUAGE = 1
_FLAGS = {
    # Optimising is left to the driver, and would inline the exported function away.
    "spirv": ("-profile", "spirv_1_3", "-O0"),
    "wgsl": ("-line-directive-mode", "none"),
}


def compile_text(slang: Binding, session: int, text: str, target: str) -> bytes:
    request = slang.pointer("spCreateCompileRequest", session)
    try:
        words = [encode(word) for word in ("-target", target, "-whole-program", *_FLAGS[target])]
        array = (ctypes.c_char_p * len(words))(*words)
        slang.integer("spProcessCommandLineArguments", request, array, len(words))
        index = slang.integer("spAddTranslationUnit", request, _SLANG_LANGUAGE, "shader")
        slang.integer("spAddTranslationUnitSourceString", request, index, "shader.slang", text)
        failed = slang.integer("spCompile", request) < 0
        if failed or not (code := take_blob(slang.output("spGetTargetCodeBlob", request, 0))):
            messages = slang.text("spGetDiagnosticOutput", request)
            raise CompileError(f"Slang could not write {target} for an export:\n{messages[:4000]}")
        return code
    finally:
        slang.integer("spDestroyCompileRequest", request)
