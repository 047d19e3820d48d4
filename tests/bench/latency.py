"""How soon work starts and wakes, and how delegation scales: `python -m tests.bench.latency`.

Each delay ends when the model server receives the next agent's first request, so it includes the worktree,
the commits and the syncs on the way. The Git processes that started in that time are counted too.
"""

import argparse
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from cortexfs.home.paths import Home
from tests.backlog.crew import by_job, checkpoint, in_turn, task_text
from tests.bench import contenders
from tests.bench.measure import measure
from tests.support.cli import COMMAND, Cortexfs
from tests.support.model_server import Call, ModelServer
from tests.support.repositories import repository
from tests.support.runtime import dialogue, task

SETTLE_SECONDS = 1.0


class Stopwatch:
    def __init__(self, trace):
        self.samples = defaultdict(list)
        self._trace = trace
        self._started = None
        self._stopped = queue.Queue()

    def start(self):
        self._started = self._trace.stat().st_size, time.perf_counter()

    def starting(self, reply):
        """A model's reply that starts the clock, once the work before it has come to rest."""

        def respond(request):
            time.sleep(SETTLE_SECONDS)
            self.start()
            return reply

        return respond

    def stopping(self, reply):
        def respond(request):
            now, (offset, began) = time.perf_counter(), self._started
            lines = self._trace.read_bytes()[offset:].decode(errors="replace").splitlines()
            commands = [line.partition("built-in: git ")[2] for line in lines if "built-in: git " in line]
            self._stopped.put((now - began, [command.split()[0] for command in commands]))
            return reply

        return respond

    def note(self, title):
        self.samples[title].append(self._stopped.get(timeout=120))


class Bench:
    def __init__(self, scratch, model):
        (scratch / "workspace").mkdir()
        (trace := scratch / "git-trace").touch()
        self.model, self.watch = model, Stopwatch(trace)
        self.cli = Cortexfs(Home(scratch / "home"), repository(scratch / "workspace"))
        self.cli.use_profile(model.profile())
        self.cli.define("agents", "worker", {"systemPrompt": "WORKER"})
        self.cli("task", "add", "--project", "app", "--text", "Binds the project", "--paused")
        self.server = self.cli.serve(env={"GIT_TRACE": str(trace)})
        time.sleep(SETTLE_SECONDS)

    def add(self, name, **fields):
        return self.server.post("/v1/tasks", {"text": f"job:{name}", "template": "main", **fields})["id"]

    def finish(self, title):
        self.watch.note(title)
        self.cli("task", "run", code=None)
        time.sleep(SETTLE_SECONDS)

    def added(self):
        self.model.respond(self.watch.stopping("Done."))
        self.watch.start()
        self.add("a")
        self.finish("A task is added and starts (500 ms)")

    def typed(self):
        self.model.respond(self.watch.stopping("Done."))
        self.watch.start()
        with (self.cli.home.projects / "app" / "TASKS.yaml").open("a") as file:
            file.write(f"  - text: job:typed {os.urandom(4).hex()}\n")
        self.finish("A task is typed by hand and starts (500 ms)")

    def released(self):
        first = in_turn(_change(), self.watch.starting("Done."))
        self.model.respond(by_job(first=first, second=self.watch.stopping("Done.")))
        self.add("second", dependsOn=[self.add("first")])
        self.finish("A dependency ends and its dependent starts (500 ms)")

    def delivered(self):
        add = Call("backlog_add", {"subtasks": [{"text": "job:child", "template": "main"}]})
        abort = Call("thread_abort", {"kind": "mis-scoped", "diagnosis": "Measured."})
        plan = checkpoint(os.urandom(4).hex())
        manager = in_turn(add, plan, Call("thread_wait", {}), self.watch.stopping(abort))
        child = in_turn(_change(), self.watch.starting("Done."))
        self.model.respond(lambda request: (manager if task_text(request) == "top" else child)(request))
        self.add("top", template="manager")
        self.finish("The last child task ends and its manager wakes (200 ms)")

    def notified(self):
        parent = [task(background=True), "Waiting.", self.watch.stopping("Done.")]
        dialogue(self.model, parent, worker=self.watch.starting("Done."))
        self.cli("send", "Delegate.")
        self.watch.note("A child session ends and its idle parent wakes (20 ms)")


def _change():
    return Call("Write", {"file_path": f"{os.urandom(4).hex()}.txt", "content": "Some work.\n"})


def delays(scratch, rounds, verbose):
    with ModelServer() as model:
        bench = Bench(scratch, model)
        try:
            for _ in range(rounds + 1):
                for scene in (bench.added, bench.typed, bench.released, bench.delivered, bench.notified):
                    scene()
        finally:
            bench.cli.close()
    print(
        "| From, to (goal) | Median | Worst | A new server's first | Git processes |\n|---|---|---|---|---|"
    )
    for title, (first, *samples) in bench.watch.samples.items():
        times, commands = [seconds * 1000 for seconds, _ in samples], samples[-1][1]
        figures = f"{statistics.median(times):.0f} ms | {max(times):.0f} ms | {first[0] * 1000:.0f} ms"
        print(f"| {title} | {figures} | {len(commands)}{': ' + ' '.join(commands) if verbose else ''} |")


def scale(scratch):
    samples, environment = [], {**os.environ, "BENCH_KEY": "not-a-real-key"}
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("server.py")], stdout=subprocess.PIPE
    ) as model:
        try:
            url = model.stdout.readline().decode().strip()
            for count in (500, 5000):
                (folder := scratch / str(count)).mkdir()
                workload = contenders.Workload("", "fanout", count)
                job = contenders.Cortexfs(Path(COMMAND), environment).job(workload, url, folder)
                samples.append(sample := measure(job, environment))
                texts = (file.read_text() for file in job.state.glob("data/sessions/*/journal.jsonl"))
                ends = [line for text in texts for line in text.splitlines() if "delegation.ended" in line]
                assert sum('"completed"' in line for line in ends) == count, ends[-1:]
                used = f"{sample.cpu_seconds:.2f} s of CPU, {sample.peak_bytes / 2**20:.0f} MiB"
                print(f"{count} children: {sample.seconds:.2f} s, {used}")
        finally:
            model.kill()
    few, many = samples
    print(f"Ten times the children take {many.seconds / few.seconds:.1f} times as long (goal: 11).")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["delays", "scale"])
    parser.add_argument("--verbose", action="store_true", help="Name the Git commands.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, path = Path(folder).resolve(), os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=folder, CORTEX_HOME=str(scratch / "home"), LANG="C.UTF-8")
        os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = f"unix:path={scratch}/no-bus"
        if options.only != "scale":
            delays(scratch, options.rounds, options.verbose)
        if options.only != "delays":
            scale(scratch)


if __name__ == "__main__":
    main()
