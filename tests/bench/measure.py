"""Runs one whole process, and says what it took."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    disk_bytes: int


def median(samples):
    return Sample(*map(statistics.median, zip(*map(astuple, samples), strict=True)))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure(job, environment, stdout=None):
    before = size_of(job.state)
    with tempfile.TemporaryFile() as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout or output, "stderr": output}
        began = time.perf_counter()
        process = subprocess.Popen(job.command, cwd=job.folder, env=environment, **streams)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != job.exit_code:
            output.seek(0)
            said = output.read()[-3000:].decode(errors="replace")
            sys.exit(f"{' '.join(map(str, job.command))} exited with {process.returncode}:\n{said}")
    cpu = usage.ru_utime + usage.ru_stime
    return Sample(seconds, cpu, usage.ru_maxrss * _RSS_UNIT, size_of(job.state) - before)
