import asyncio
import sys

import psutil
import pytest

from cortexfs.runtime.awake import KeepAwake
from cortexfs.tools.processes import Processes

HOLD = "import os, sys; open(sys.argv[1], 'w').write(str(os.getpid())); sys.stdin.read()"


@pytest.fixture
async def processes():
    processes = Processes(frozenset)
    yield processes
    await processes.close()


async def until(probe):
    async with asyncio.timeout(30):
        while not probe():
            await asyncio.sleep(0.02)


async def test_sleep_is_held_off_only_while_work_runs(processes, tmp_path):
    mark = tmp_path / "pid"
    awake = KeepAwake(processes, [sys.executable, "-c", HOLD, str(mark)], patience=0)
    awake.set_busy(True)
    await until(lambda: mark.exists() and mark.read_text())
    assert psutil.pid_exists(int(mark.read_text()))
    awake.set_busy(False)
    await until(lambda: not psutil.pid_exists(int(mark.read_text())))


async def test_a_refusal_is_reported(processes, caplog):
    KeepAwake(processes, ["false"], patience=0).set_busy(True)
    await until(lambda: caplog.text)
    assert "may go to sleep" in caplog.text
