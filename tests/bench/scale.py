"""Measures the installed command on large Homes: `python -m tests.bench.scale [PART ...]`.

The Homes take turns, and each time is the least of several rounds. The large ones are built once, under
.cache/scale. They take 5 GB, and `whole` needs as much again and more for its copies.
"""

import argparse
import os
import re
import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.bench import commands, memory, routes
from tests.bench.contenders import Job
from tests.bench.measure import measure
from tests.bench.rig import install_cortexfs, model_server
from tests.bench.stage import Stage
from tests.support.environments import CACHE

FOLDER = CACHE / "scale"
SMALL, MERGED, LARGE = 100, 10_000, 100_000


class Bench:
    def __init__(self, programs, url, rounds):
        self._programs, self._url, self._rounds = programs, url, rounds

    def commands(self):
        print(f"\nCommands, with {SMALL:,} and {LARGE:,} sessions")
        self._tour(commands.TOUR, self._rounds)
        for name, reason in commands.LEFT_OUT.items():
            print(f"  {name} is left out. {reason}")

    def whole(self):
        print(f"\nCommands that read every session, once each, with {SMALL:,} and {LARGE:,} sessions")
        self._tour(commands.WHOLE_HOME, 1)

    def routes(self):
        print(f"\nRoutes, with {SMALL:,} and {LARGE:,} sessions")
        stages, times = self._stages(), defaultdict(list)
        for _ in range(self._rounds):
            with ExitStack() as running:
                for stage in stages:
                    stage.begin_round()
                servers = [running.enter_context(stage.serving())[0] for stage in stages]
                for number, call in enumerate(routes.TOUR):
                    times[number].append([call.run(*each) for each in zip(stages, servers, strict=True)])
        for number, call in enumerate(routes.TOUR):
            small, large = _least(times[number])
            print(
                f"  {_short(call.title):<62}{small * 1e3:8.1f} ms{large * 1e3:9.1f} ms{large / small:8.2f}x"
            )

    def merge(self):
        print(f"\n{MERGED:,} sessions: the other tool, then `data merge`")
        stage = self._stage(MERGED)
        stage.begin_round()
        source, copy, target = stage.cortexfs, stage.scratch / "copy", stage.scratch / "target"

        def timed(*command):
            sample = measure(Job(command, source.workspace, source.workspace), os.environ)
            return sample.cpu_seconds, sample.seconds

        def merged():
            return timed(source.command, "data", "merge", source.home.root, "--home", target)

        first = []
        for _ in range(self._rounds):
            stage.begin_round()
            source("init", "--home", target)
            first.append([timed("cp", "-a", source.home.root, copy), merged()])
        _show("first: cp -a", *_least(first))
        for row in source.json("session", "list")[-10:]:
            source("send", "more", "--session", row["id"])
        if shutil.which("rsync"):
            _show("ten changed: rsync -a", timed("rsync", "-a", f"{source.home.root}/", copy), merged())
        else:
            print("  The second merge is compared with rsync, which is not installed.")
        shutil.rmtree(stage.scratch)

    def memory(self):
        print("\nThe server's memory after {:,} and {:,} steps".format(*memory.MARKS))
        cases = {
            f"Threads of {memory.SHORT_THREAD} steps": memory.in_short_threads,
            "One thread": memory.in_one_thread,
        }
        with ExitStack() as running:
            jobs = []
            for work in cases.values():
                # The long thread is stopped in mid-reply, of which the model would complain.
                url = running.enter_context(model_server(self._programs / "python", subprocess.DEVNULL))
                stage = Stage(FOLDER / work.__name__, self._programs / "cortexfs", url).fill(1)
                running.callback(shutil.rmtree, stage.folder)
                jobs.append((work, stage, url))
            # Side by side, since a busy machine does not change them.
            with ThreadPoolExecutor() as pool:
                sizes = [pool.submit(*job) for job in jobs]
        for title, measured in zip(cases, sizes, strict=True):
            early, late = measured.result()
            print(f"  {title:<24}{early / 2**20:8.1f} MiB{late / 2**20:8.1f} MiB{late / early - 1:+8.0%}")

    def _stage(self, sessions):
        # A tour adds sessions, which would add up in the small Home.
        stage = Stage(FOLDER / str(sessions), self._programs / "cortexfs", self._url)
        return stage.fill(sessions, reuse=sessions > SMALL)

    def _stages(self):
        return [self._stage(sessions) for sessions in (SMALL, LARGE)]

    def _tour(self, lines, rounds):
        stages, times = self._stages(), defaultdict(list)
        try:
            for done in range(1, rounds + 1):
                for stage in stages:
                    stage.begin_round()
                for number, line in enumerate(lines):
                    times[number].append([line.run(stage) for stage in stages])
                    if done == rounds:
                        _show(_short(line.title), *_least(times[number]))
        finally:
            for stage in stages:
                stage.cortexfs("stop")
                shutil.rmtree(stage.scratch, ignore_errors=True)


def _least(rounds):
    return [min(column) for column in zip(*rounds, strict=True)]


def _short(title):
    return re.sub(r"\{.*?\}", "…", title)[:60]


def _show(title, first, second):
    """The ratio is of CPU time, which a busy machine disturbs less than the clock."""
    times = "".join(f"{clock:8.3f} s ({cpu:6.3f} CPU)" for cpu, clock in (first, second))
    print(f"  {title:<62}{times}{second[0] / first[0]:8.2f}x", flush=True)


def main():
    parts = ("commands", "routes", "memory", "merge", "whole")
    parser = argparse.ArgumentParser(prog="python -m tests.bench.scale", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.parts) <= set(parts):
        parser.error(f"give at least one round, and parts from {', '.join(parts)}")
    programs, path = install_cortexfs(FOLDER / "cortexfs"), os.environ["PATH"]
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(FOLDER), LANG="C.UTF-8")
    os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={FOLDER}/no-bus"
    with model_server(programs / "python") as url:
        bench = Bench(programs, url, options.rounds)
        for name in options.parts or parts:
            began = time.monotonic()
            getattr(bench, name)()
            print(f"  That took {time.monotonic() - began:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
