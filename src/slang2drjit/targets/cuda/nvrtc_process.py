"""One run of NVRTC, as a script: it can crash or run for ever, and Python must outlive that.

The request comes on standard input. The reply is whether it succeeded, and the code or the log.
"""

import ctypes
import marshal
import os
import sys
import threading

_STACK_BYTES = 64 << 20


def build(
    libraries: list[str],
    source: bytes,
    headers: dict[bytes, bytes],
    options: list[bytes],
    product: str,
) -> tuple[bool, bytes]:
    def strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
        return (ctypes.c_char_p * len(items))(*items)

    *_, nvrtc = map(ctypes.CDLL, libraries)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    included = len(headers), strings([*headers.values()]), strings([*headers])
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", *included)
    succeeded = not nvrtc.nvrtcCompileProgram(program, len(options), strings(options))
    kind = product if succeeded else "ProgramLog"
    getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    data = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, data)
    return succeeded, data.raw


def main(parent: str, packages: str) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # whatever NVRTC prints must not end up in the reply
    imported = threading.Event()  # NVRTC loads meanwhile

    def run() -> None:
        try:
            reply = build(*marshal.loads(sys.stdin.buffer.read()))
            with open(replies, "wb") as file:
                file.write(marshal.dumps(reply))
        except BaseException as error:
            imported.wait()
            exit_with(error)
        os._exit(0)

    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=run, daemon=True).start()
    sys.path.append(packages)
    from slang2drjit.model.processes import exit_with, wait_while_alive

    imported.set()
    wait_while_alive(int(parent))
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
