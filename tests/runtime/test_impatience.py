import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, signal, threading
from cortexfs.runtime.impatience import leave_on_next_ctrl_c

async def main():
    leave_on_next_ctrl_c(lambda: print("last words", flush=True))
    signal.raise_signal(signal.SIGINT)
    print("the rest of a write", flush=True)
    {wait}

asyncio.run(main())
"""


@pytest.mark.parametrize("wait", ["await asyncio.Event().wait()", "threading.Event().wait()"])
def test_leaving_tears_no_write_and_does_not_need_the_loop(wait):
    command = [sys.executable, "-c", SCRIPT.format(wait=wait)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (130, "the rest of a write\nlast words\n")
