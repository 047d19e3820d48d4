"""A way out of a wind-down that waits for something which hangs, such as Git in a filter."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from cortexfs.errors import Exit
from cortexfs.home.git import end_running_gits

OFFER = "Stopping. Press Ctrl-C again to leave at once."
GIT_GRACE_SECONDS = 1


def leave_on_next_ctrl_c(last_words: Callable[[], object] = lambda: None) -> None:
    """It ends us as a crash would, also while the event loop is held up."""

    def leave(*_: object) -> None:
        signal.alarm(0)
        with ExitStack() as steps:  # They run from last to first, each also if another fails.
            steps.callback(os._exit, Exit.CANCELLED)
            steps.callback(end_running_gits, GIT_GRACE_SECONDS)
            steps.callback(last_words)

    def pressed(*_: object) -> None:
        """A handler can run in the middle of a write, so the loop gets the first chance to leave."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # The last words may wait for a full pipe.
        signal.signal(signal.SIGALRM, leave)
        signal.alarm(1)
        with suppress(RuntimeError):  # No loop runs any more.
            asyncio.get_running_loop().call_soon_threadsafe(leave)

    signal.signal(signal.SIGINT, pressed)


@contextmanager
def second_ctrl_c_leaves() -> Iterator[None]:
    """The first does what it did before. After it, also past this block, another ends us."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def first(number: int, frame: FrameType | None) -> None:
        leave_on_next_ctrl_c()
        with suppress(OSError):  # The terminal may be gone. `print` is not safe in a handler.
            os.write(2, f"{OFFER}\n".encode())
        usual(number, frame)

    signal.signal(signal.SIGINT, first)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is first:
            signal.signal(signal.SIGINT, usual)
