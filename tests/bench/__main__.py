"""Times cortexfs beside three peers on the same work: `python -m tests.bench [WORKLOAD ...]`.

Every figure is a median over whole processes. The contenders take turns within each round, so that a busy
machine slows them alike, and a first round that fills caches is not counted.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.contenders import WORKLOADS, Cortexfs, Job, Peer
from tests.bench.measure import measure, median
from tests.bench.rig import calls_since_last_time, install_cortexfs, model_server
from tests.support.environments import CACHE, environment

FOLDER = CACHE / "bench"
PEER_PACKAGES = ("langgraph", "langgraph-checkpoint-sqlite", "langchain-openai", "openai-agents", "dbos")
PEERS = {"LangGraph": "with_langgraph.py", "Agents SDK": "with_openai_agents.py", "DBOS": "with_dbos.py"}


def race(next_jobs, rounds, url, variables):
    samples = {}
    for _ in range(rounds + 1):
        for name, job in next_jobs().items():
            samples.setdefault(name, []).append(measure(job, variables))
            if (made := calls_since_last_time(url)) != job.calls:
                sys.exit(f"{name} made {made} model calls, but the workload has {job.calls}.")
    return {name: median(taken[1:]) for name, taken in samples.items()}


def report(title, medians, sizes):
    ours, *others = medians.values()
    ratio = min(other.seconds for other in others) / ours.seconds
    print(f"\n{title}: cortexfs runs at {ratio:.2f} times the speed of the fastest other")
    for name, sample in medians.items():
        times = f"  {name:<13}{sample.seconds:8.3f} s{sample.cpu_seconds:8.3f} s CPU"
        size = f"{sample.peak_bytes / 2**20:7.1f} MiB{sample.disk_bytes / 1e6:8.2f} MB on disk"
        print(times + size * sizes, flush=True)


def versions(python):
    listed = subprocess.check_output([python, "-m", "pip", "freeze"], text=True).split()
    return ", ".join(line for line in listed if line.partition("==")[0] in PEER_PACKAGES)


def compare(name, ours, peers, rounds, url, scratch):
    # A repository of its own, so that the checkout around it is not taken for the project.
    subprocess.run(["git", "init", "--quiet", scratch], check=True)
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(scratch),
        "LANG": "C.UTF-8",
        "BENCH_KEY": "bench-" * 8,
    }
    contenders = [Cortexfs(ours / "cortexfs", variables), *peers]

    def next_jobs():
        if name != "help":
            return {each.name: each.job(WORKLOADS[name], url, scratch) for each in contenders}
        return {
            "cortexfs": Job([ours / "cortexfs", "--help"], scratch, scratch),
            "import click": Job([ours / "python", "-c", "import click"], scratch, scratch),
        }

    title, rounds = ("--help", rounds * 5) if name == "help" else (WORKLOADS[name].title, rounds)
    # A child's peak memory starts from ours, which is more than --help ever reaches.
    report(title, race(next_jobs, rounds, url, variables), sizes=name != "help")


def main():
    names = ["help", *WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.workloads) <= set(names):
        parser.error(f"give at least one round, and workloads from {', '.join(names)}")
    ours, theirs = install_cortexfs(FOLDER / "cortexfs"), environment(FOLDER / "peers", *PEER_PACKAGES)
    peers = [Peer(name, program, theirs / "python") for name, program in PEERS.items()]
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")
    print(versions(theirs / "python"))
    # Not the system's temporary folder: it may be held in memory, where a sync costs nothing. And nothing is
    # deleted before the end, since ext4 without a journal then makes new files slowly for minutes.
    with model_server(ours / "python") as url, tempfile.TemporaryDirectory(dir=FOLDER) as temporary:
        for name in options.workloads or names:
            compare(name, ours, peers, options.rounds, url, Path(temporary, name))


if __name__ == "__main__":
    main()
