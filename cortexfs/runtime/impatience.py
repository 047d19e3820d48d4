"""A way out of a wind-down that waits for something which hangs, such as Git in a filter."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from cortexfs.errors import Exit

_OFFER = b"Stopping. Press Ctrl-C again to leave at once.\n"


@contextmanager
def second_ctrl_c_leaves() -> Iterator[None]:
    """The first does what it did before. After it, also past this block, another ends us as a crash would."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def first(number: int, frame: FrameType | None) -> None:
        signal.signal(number, lambda *_: os._exit(Exit.CANCELLED))
        with suppress(OSError):  # The terminal may be gone. `print` is not safe in a handler.
            os.write(2, _OFFER)
        usual(number, frame)

    signal.signal(signal.SIGINT, first)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is first:
            signal.signal(signal.SIGINT, usual)
