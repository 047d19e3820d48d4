"""One round's Home, repository and processes, with all that its user was told."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from cortexfs.home.paths import Home
from tests.chaos import crew
from tests.chaos.disk import Disk
from tests.conftest import SYSTEM_PATH
from tests.support.cli import COMMAND
from tests.support.repositories import repository

ORPHAN_SECONDS = 20


class World:
    def __init__(self, folder, profile, settings):
        self.folder = folder
        self.home = Home(folder / "home")
        self.workspace = folder / "workspace"
        self.effects = folder / "outside" / "effects"
        self.log = folder / "log"
        """What every owner printed, between the campaign's own remarks."""
        self.acknowledged = {}
        """The answer to each request for work, by the work's name."""
        self.notes = {}
        """Each message for the boss, and whether it was acknowledged."""
        self._environment = {
            "PATH": os.pathsep.join([str(Path(COMMAND).parent), SYSTEM_PATH]),
            "HOME": str(folder / "user"),
            "CORTEX_HOME": str(self.home.root),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/no-bus",
        }
        for each in (self.workspace, self.effects.parent, folder / "user"):
            each.mkdir(parents=True)
        self.effects.touch()
        repository(self.workspace)
        self.command("init")
        self._configure(profile, settings)
        self.disk = Disk(self.home.root, folder / "platter")

    def start(self, arguments, environment):
        with self.log.open("a") as log:
            return subprocess.Popen(
                [COMMAND, *arguments],
                cwd=self.workspace,
                env=self._environment | environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def command(self, *arguments):
        done = subprocess.run(
            [COMMAND, *arguments, "--format", "json"],
            cwd=self.workspace,
            env=self._environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"cortexfs {' '.join(arguments)}: {done.stderr}"
        return json.loads(done.stdout)

    def remark(self, text):
        with self.log.open("a") as log:
            print(f"== {text}", file=log)

    def processes(self):
        """Those that descend from this round's commands. No other has this `HOME`."""
        found = psutil.process_iter(["environ"])
        return [
            each for each in found if (each.info["environ"] or {}).get("HOME") == self._environment["HOME"]
        ]

    def orphans(self):
        """The commands that do not end by themselves, once their owner is gone."""
        deadline = time.monotonic() + ORPHAN_SECONDS
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return [" ".join(each.cmdline()) for each in left]

    def halt(self):
        while left := self.processes():
            for each in left:
                with suppress(psutil.NoSuchProcess):
                    each.kill()

    def _configure(self, profile, settings):
        writable = {str(self.workspace): {"writable": [str(self.effects.parent)]}}
        files = {
            "profiles": {"defaultProfile": "test", "profiles": {"test": profile}},
            "settings": settings | {"workspaces": writable},
            "thread-templates/templates/panel": crew.PANEL,
        }
        for name in crew.AGENTS:
            agent = {"name": name, "profile": "__active__", "systemPrompt": f"<{name}>"}
            files[f"thread-templates/agents/{name}"] = agent
        for name, content in files.items():
            (self.home.config / f"{name}.json").write_text(json.dumps(content, indent=2))
