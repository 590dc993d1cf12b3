"""The compiler's process: answers pickled requests until its input closes."""

import os
import pickle
import signal
import sys
import threading
import time

from ...errors import CompileError, Error
from .session import Session


def main(library: str, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent decides
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Slang prints must not end up among the replies
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    session = Session(library)
    while True:
        try:
            name, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        try:
            reply = getattr(session, name)(*arguments)
        except Error as error:
            reply = error
        except RecursionError:
            reply = CompileError("The source nests too deeply.")
        pickle.dump(reply, replies)
        replies.flush()


def _exit_with(parent: int) -> None:
    """A busy or hung compiler would not notice that its input has closed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)
