"""The compiler's process: answers pickled requests until its input closes.

It runs as a script, and imports next to nothing at the top, so that Slang can start at once and
the imports happen meanwhile.
"""

import ctypes
import os
import sys
import threading

# Slang recurses once for each term of a sum, and generated sources have thousands.
_STACK_BYTES = 64 << 20


def main(library: str, parent: str, *packages: str) -> None:
    sys.path[:] = [*(p for p in sys.path if p != os.path.dirname(__file__)), *packages]
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # a terminal's Ctrl-C is for the parent to act on
    replies = os.dup(1)
    os.dup2(2, 1)  # whatever Slang prints must not end up among the replies
    if sys.platform == "win32":  # Slang loads its other DLLs by name
        ctypes.CDLL("kernel32").SetDllDirectoryW(os.path.dirname(library))
    create = ctypes.CDLL(library).spCreateSession
    create.restype = ctypes.c_void_p
    imported = threading.Event()

    def run() -> None:
        try:
            handle = create(None)
            imported.wait()
            _serve(library, handle, replies)
        except EOFError:
            os._exit(0)
        except BaseException as error:
            imported.wait()
            exit_with(error)

    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=run, daemon=True).start()
    import pickle  # noqa: F401

    import slang2drjit.frontend.slang.session  # noqa: F401
    from slang2drjit.model.processes import exit_with, wait_while_alive

    imported.set()
    wait_while_alive(int(parent))
    os._exit(0)


def _serve(library: str, handle: int, descriptor: int) -> None:
    import pickle

    from slang2drjit.frontend.slang.session import Session
    from slang2drjit.model.errors import Error

    session = None
    with open(descriptor, "wb") as replies, open(0, "rb") as requests:
        while True:
            name, arguments = pickle.load(requests)
            try:
                session = session or Session(library, handle)
                reply = pickle.dumps(getattr(session, name)(*arguments))
            except Error as error:
                reply = pickle.dumps(error)
            except RecursionError:
                reply = pickle.dumps(RecursionError())
            replies.write(reply)
            replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
