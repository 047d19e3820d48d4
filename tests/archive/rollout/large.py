"""Measure the export and import of a 2 GB run: `python -m tests.archive.rollout.large`."""

import os
import tempfile
import time
from pathlib import Path

from cortexfs.archive.copying import folder_size
from cortexfs.config.first_use import prepare_home
from cortexfs.config.settings import Settings
from cortexfs.errors import Exit
from cortexfs.home.paths import Home
from cortexfs.record.ids import new_id_in, new_root_id
from cortexfs.record.kept import keep
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import AssistantMessage, ToolCall, ToolMessage
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.sessions.events import Outcome, RunFinished, RunOptions, RunStarted, SessionCreated
from tests.archive.rollout.archives import measured

TURNS = 8000


def record(home):
    """Each tool result has 50 kB in the journal, and an original of 200 kB that does not compress."""
    prepare_home(home)
    store = Store(home, Secrets())
    tree = store.create(new_root_id())
    log = SessionLog(tree, tree.root, new_id_in(tree.root, "run"))
    started = RunStarted(log.run, tree.root, "elsewhere", RunOptions(), keep(tree, Settings()))
    tree.commit(SessionCreated(tree.root, "main", "large"), started)
    for turn in map(str, range(TURNS)):
        log.add(AssistantMessage((ToolCall(turn, "Bash", "{}"),)))
        original = tree.bodies.put_chunks(os.urandom(200_000))
        log.add(ToolMessage(turn, os.urandom(25_000).hex(), original=original))
    tree.commit(RunFinished(log.run, Outcome("completed", "completed", Exit.COMPLETED)))
    store.close()
    return tree


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tree, file = record(Home(folder / "source")), folder / "run.zip"
        print(f"run: {folder_size(tree.folder) / 1e9:.2f} GB")
        for command in (
            ("export", tree.root, "--output", file, "--home", folder / "source"),
            ("import", file, "--home", folder / "target"),
        ):
            began = time.monotonic()
            code, peak, stderr = measured(*command, cwd=folder)
            assert code == 0, stderr
            print(f"{command[0]}: {time.monotonic() - began:.0f} s, {peak} MiB")


if __name__ == "__main__":
    main()
