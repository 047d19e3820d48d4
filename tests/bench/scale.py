"""Measures cortexfs on large Homes: `python -m tests.bench.scale [commands] [routes] [merge] [memory]`.

The Homes are built once, under .cache/scale, and take about 4 GB. Times are the least of several rounds with
warm caches. Ratios compare CPU time, which a busy machine disturbs less than the clock.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from cortexfs.home.paths import Home
from tests.bench import large_home
from tests.bench.__main__ import model_server
from tests.bench.contenders import Job
from tests.bench.measure import measure
from tests.support.cli import COMMAND
from tests.support.environments import CACHE
from tests.support.machine import Machine

FOLDER = CACHE / "scale"
SIZES = (100, 100_000)
MERGED = 10_000
STEPS_PER_THREAD = 250
COMMANDS = (
    *("session list", "thread list", "thread status {thread}", "stats --run {run}", "session show {session}"),
    *(
        "delegate list --session {session}",
        "thread diff {thread}",
        "replay {run}",
        "status",
        "report",
        "answer",
    ),
    *("task list", "template list", "stats --since 1d", "stats --compare {run} {run}", "stats"),
    *("session search 'nowhere in this Home'", "session search e", "session list --all", "thread list --all"),
    *("data rebind", "data prune --older-than 1000d", "send hi", "send hi --continue"),
)
ROUTES = (
    *("status", "overview", "questions", "report", "tasks", "definitions", "sessions", "threads"),
    *(
        "sessions/{session}",
        "sessions/{session}/attempts",
        "delegations?session={session}",
        "threads/{thread}",
    ),
    *(
        "threads/{thread}/graph",
        "threads/{thread}/artifact",
        "runs/{run}/replay",
        "stats/runs/{run}",
        "stats",
    ),
    "search?text=nowhere+in+this+Home",
)


def driver(name, url):
    """For the Home of this name, with the model at `url` and the templates `short` and `long`."""
    cortexfs = Machine(Home(FOLDER / name), FOLDER / "workspace")
    api = {"backend": "api", "api": "openai-chat", "baseUrl": f"{url}/v1"}
    cortexfs.use_profile({**api, "model": "mock", "price": {"input": 3, "output": 15}})
    transitions = [{"from": a, "to": b, "condition": {"type": "always"}} for a, b in ("ab", "ba")]
    for agent in "ab":
        cortexfs.define("agents", agent, {"tools": ["Read"]})
    for template, steps in {"short": 4, "long": STEPS_PER_THREAD}.items():
        relay = {"name": template, "agents": ["a", "b"], "entryAgent": "a", "transitions": transitions}
        cortexfs.define("templates", template, relay | {"maxTotalSteps": steps})
    return cortexfs


def filled(count, url):
    """A driver for a Home of `count` sessions, and the ids of one thread in it."""
    name = f"home-{count}"
    if not (noted := FOLDER / f"{name}.json").exists():
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        cortexfs = driver(name, url)
        key = cortexfs.events("send", large_home.PROMPT.strip())[-1]["sessionId"]
        large_home.multiply(cortexfs.home, key, count - 1, views=count <= MERGED)
        result = cortexfs.events("thread", "run", "short", "hi", code=1)[-1]
        noted.write_text(json.dumps({kind: result[f"{kind}Id"] for kind in ("thread", "run", "session")}))
    return driver(name, url), json.loads(noted.read_text())


def timed(command, rounds, before=lambda: None):
    """The least CPU time and clock time of a whole process."""
    job, samples = Job(command, FOLDER / "workspace", FOLDER / "workspace"), []
    for _ in range(rounds):
        before()
        samples.append(measure(job, os.environ))
    return min(each.cpu_seconds for each in samples), min(each.seconds for each in samples)


def show(title, first, second):
    times = "".join(f"{cpu:9.3f} s CPU ({clock:6.3f} s)" for cpu, clock in (first, second))
    print(f"  {title:<42}{times}{second[0] / max(first[0], 0.001):8.2f}x", flush=True)


def crash(cortexfs):
    process = cortexfs.start("thread", "run", "long", "hi", "--format", "json")
    next(line for line in process.stdout if "step_finished" in line)
    process.kill()
    process.communicate()


def commands(url, rounds):
    print(f"Commands, with {SIZES[0]:,} and {SIZES[1]:,} sessions")
    homes = [filled(count, url) for count in SIZES]

    def compare(title, text, before=lambda cortexfs: None):
        def on(cortexfs, ids):
            words = shlex.split(text.format(**ids))
            return timed([COMMAND, *words, "--home", cortexfs.home.root], rounds, lambda: before(cortexfs))

        show(title, *(on(*home) for home in homes))

    def an_hour_later(cortexfs):
        os.utime(cortexfs.home.meta / "cleaned", (time.time() - 4000,) * 2)

    for text in COMMANDS:
        compare(text, text)
    compare("send hi, with the hourly cleanup", "send hi", an_hour_later)
    compare("send hi, after a crash", "send hi", crash)


@contextmanager
def serving(cortexfs):
    server = cortexfs.serve()
    try:
        yield server, psutil.Process(server.process.pid)
    finally:
        server.process.terminate()
        server.process.communicate()


def routes(url, rounds):
    print(f"The server, with {SIZES[0]:,} and {SIZES[1]:,} sessions")
    columns = []
    for cortexfs, ids in (filled(count, url) for count in SIZES):
        crash(cortexfs)
        began = time.perf_counter()
        with serving(cortexfs) as (server, process):
            server.get("/v1/status")
            times = {"start after a crash": (sum(process.cpu_times()[:2]), time.perf_counter() - began)}
            for route in ROUTES:
                path = f"/v1/{route.format(**ids)}"
                times[f"GET /v1/{route}"] = min(_request(server, process, path) for _ in range(rounds + 1))
        columns.append(times)
    for title in columns[0]:
        show(title, *(times[title] for times in columns))


def _request(server, process, path):
    """The kernel counts CPU time in hundredths of a second, so quick requests are repeated."""
    cpu, began, count = sum(process.cpu_times()[:2]), time.perf_counter(), 0
    while time.perf_counter() - began < 0.2:
        server.get(path)
        count += 1
    return (sum(process.cpu_times()[:2]) - cpu) / count, (time.perf_counter() - began) / count


def merge(url, rounds):
    print(f"{MERGED:,} sessions: the other tool, then `data merge`")
    source, _ = filled(MERGED, url)
    copy, target = FOLDER / "copy", FOLDER / "target"
    merging = [COMMAND, "data", "merge", source.home.root, "--home", target]

    def empty_target():
        shutil.rmtree(target, ignore_errors=True)
        source("init", "--home", target)

    def change_ten():
        for row in source.json("session", "list")[-10:]:
            source("send", "more", "--session", row["id"])

    copying = timed(["cp", "-a", source.home.root, copy], rounds, lambda: shutil.rmtree(copy, True))
    show("first: cp -a", copying, timed(merging, rounds, empty_target))
    change_ten()
    show("ten changed: rsync -a", timed(["rsync", "-a", f"{source.home.root}/", copy], 1), timed(merging, 1))
    for folder in (copy, target):
        shutil.rmtree(folder)


def memory(url, rounds):
    print(f"The server's memory, over threads of {STEPS_PER_THREAD} steps")
    shutil.rmtree(FOLDER / "memory", ignore_errors=True)
    cortexfs = driver("memory", url)
    order = {"template": "long", "message": "hi", "workspace": str(cortexfs.workspace)}
    with serving(cortexfs) as (server, process):
        for steps in range(STEPS_PER_THREAD, 50_001, STEPS_PER_THREAD):
            run = server.post("/v1/threads", order)["runId"]
            assert "maxTotalSteps" in server.get(f"/v1/runs/{run}/events")
            if steps in (5_000, 50_000):
                print(f"  after {steps:>6,} steps{process.memory_info().rss / 2**20:8.1f} MiB", flush=True)
    shutil.rmtree(cortexfs.home.root)


def main():
    parts = {part.__name__: part for part in (commands, routes, merge, memory)}
    parser = argparse.ArgumentParser(prog="python -m tests.bench.scale", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.parts) <= set(parts):
        parser.error(f"give at least one round, and parts from {', '.join(parts)}")
    (FOLDER / "workspace").mkdir(parents=True, exist_ok=True)
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(PATH=path, HOME=str(FOLDER), LANG="C.UTF-8")
    os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={FOLDER}/no-bus"
    # A repository of its own, so that the checkout around it is not taken for the project.
    subprocess.run(["git", "init", "--quiet", FOLDER / "workspace"], check=True)
    with model_server(sys.executable) as url:
        for name in options.parts or parts:
            parts[name](url, options.rounds)


if __name__ == "__main__":
    main()
