"""One round: the same work, under a seeded series of faults, until it is done."""

import json
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from random import Random

from cortexfs.errors import Exit
from tests.chaos import crew, invariants
from tests.chaos.user import THREADS, UnansweredError, User
from tests.chaos.world import World
from tests.support.model_server import ModelServer
from tests.support.model_streams import FORMATS

CRASHES = ("kill", "power cut", "power cut", "full disk")
BREAKS = (
    {"broken": "end"},
    {"broken": "drop"},
    {"broken": "error"},
    {"status": 503},
    {"raw": [b'data: {"choices": [{"del\xff\n\n']},
)
EDITS = (
    json.dumps(crew.PANEL | {"description": "Edited."}),
    json.dumps(crew.PANEL)[:70],
    json.dumps({"agents": ["helper"], "entryAgent": "helper", "transitions": [], "maxTotalSteps": 20}),
    "",
)
"""A good edit, a broken one, one that would strand the running thread, and an emptied file."""
EXIT_CODES = {
    None: [0],
    "kill": [-signal.SIGKILL],
    "power cut": [-signal.SIGKILL],
    "full disk": [0, Exit.RECORDING, -signal.SIGTERM],  # The last if it is told to stop as it starts or ends.
}
SERVE = ["serve", "--port", "0"]
LONGEST_FUSE = 500
STALL_SECONDS = 60
CRASHES_PER_ROUND = 25


def play_round(seed):
    """The seed, the faults that struck and what went wrong. Only a failed round keeps its folder."""
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-")).resolve()
    played = Round(folder, seed, CRASHES_PER_ROUND).play()
    if played.violations:
        return seed, played.faults, [*played.violations, f"Its Home and log are kept in {folder}"]
    shutil.rmtree(folder)
    return seed, played.faults, []


class Round:
    def __init__(self, folder, seed, crashes):
        self.faults = Counter()
        self.violations = []
        self._folder, self._crashes = folder, crashes
        self._random, self._weather = Random(seed), Random(f"{seed} streams")
        self.server = ModelServer()

    def play(self):
        random = self._random
        profile = self.server.profile(random.choice(list(FORMATS)), maxRetries=10)
        settings = {
            "controlProfile": random.choice(["guarded", "full_access"]),
            "managerRotateSteps": random.choice([2, 10]),
            "cortex": {"maxConcurrentTasks": random.choice([2, 8])},
            "waitingSweepMs": 3000,
        }
        world = self.world = World(self._folder, profile, settings)
        self._crew = crew.Crew(world.effects)
        self.server.respond(self._answer)
        with self.server:
            try:
                for fault in islice(cycle(random.sample(CRASHES, len(CRASHES))), self._crashes):
                    if self._live(fault) or self.violations:
                        break
                if not self.violations:
                    self._live(None)
            finally:
                world.halt()
        self.violations += invariants.check(world, self.server.requests, finished=not self.violations)
        return self

    def _answer(self, request):
        reply = self._crew(request)
        if self._weather.random() > 0.06:
            return replace(reply, delay=self._weather.random() * 0.05)
        self.faults["broken stream"] += 1
        return replace(reply, **self._weather.choice(BREAKS))

    def _live(self, fault):
        """One owner, from its start to its end. True if all the work is done."""
        world, random = self.world, self._random
        fuse = random.randint(1, LONGEST_FUSE) if fault else 0
        arguments = random.choice([SERVE] * 6 + self._commands()) if fault else SERVE
        # Each life has its own generator, so that how long one lasts does not change the next one's plan.
        whim = Random(random.random())
        world.remark(f"{' '.join(arguments)}, with {fault} at step {fuse}")
        process = world.start(arguments, world.disk.environment(whim.choice([0, 0.003]), fault, fuse))
        try:
            done = self._watch(process, whim, serves=arguments is SERVE)
            if process.poll() is None:
                process.terminate()
            with suppress(subprocess.TimeoutExpired):  # Then its exit code is a violation.
                process.wait(STALL_SECONDS)
            code = process.returncode
        finally:
            process.kill()
            process.wait()
        struck = fault if world.disk.blown else None
        if code is None or (arguments is SERVE and code not in EXIT_CODES[struck]):
            self.violations.append(f"exit code: the owner ended with {code}")
        self._after(struck, whim)
        return done

    def _commands(self):
        """One-shot commands own the Home too."""
        known = self.world.acknowledged
        resumes = [["thread", "resume", known[name]["threadId"]] for name in THREADS if name in known]
        return resumes + [["task", "run"]] * ("top" in known)

    def _watch(self, process, whim, *, serves):
        world, left = self.world, "not started"
        heard, heard_at, full_looks = 0, time.monotonic(), whim.randint(1, 4)
        meddling = [self._edit_template] * whim.randint(0, 1) + [User.send_note] * whim.randint(0, 1)
        while process.poll() is None:
            if world.disk.blown and (full_looks := full_looks - 1) < 0:
                world.disk.make_room()
            try:
                if serves and not (left := (user := User(world, process)).tend()):
                    return True
                if serves and meddling:
                    meddling.pop()(user)
            except UnansweredError as error:
                left = str(error)
            if heard < len(self.server.requests):
                heard, heard_at = len(self.server.requests), time.monotonic()
            elif time.monotonic() - heard_at > STALL_SECONDS:
                self.violations.append(f"progress: the work has stalled: {left}")
                break
            if full_looks < -3:
                break  # The owner has outlived the full disk, and now stops in good order.
            time.sleep(0.25)
        return False

    def _edit_template(self, _):
        if "panel" in self.world.acknowledged:
            file = self.world.home.definitions / "templates" / "panel.json"
            text = self._weather.choice(EDITS)
            draft = file.with_name(".panel.json.swp")
            draft.write_text(text)
            draft.replace(file)
            self.world.disk.saved(file)
            self.world.remark(f"the template is now {text[:40]!r}")
            self.faults["template edit"] += 1

    def _after(self, fault, whim):
        world = self.world
        world.disk.make_room()
        if fault:
            self.faults[fault] += 1
        if fault == "power cut":
            world.halt()
            world.remark(f"lost: {' '.join(world.disk.cut_power(whim, whim.choice([0, 0.5])))}")
        self.violations += [f"orphan: {command}" for command in world.orphans()]
