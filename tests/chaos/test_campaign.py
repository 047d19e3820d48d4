"""The campaign's short form, and proof that its disk and its invariants can tell wrong from right."""

import subprocess
import sys
from random import Random

from tests.chaos import invariants
from tests.chaos.campaign import CRASHES, Round
from tests.chaos.disk import Disk

WRITER = """
import os
from cortexfs.home.files import replace_file
from pathlib import Path

home = Path.cwd()
with open("log", "wb", buffering=0) as log:
    log.write(b"synced ")
    os.fsync(log.fileno())
    replace_file(home / "whole", b"new")
    log.write(b"not synced")
replace_file(home / "view", b"new", durable=False)
(home / "folder").mkdir()
replace_file(home / "folder" / "synced in a folder that is not", b"new")
(home / "removed").unlink()
"""


def test_a_power_cut_keeps_exactly_what_was_synced(tmp_path):
    (home := tmp_path.resolve() / "home").mkdir()
    for name in ("whole", "view", "removed"):
        (home / name).write_text("old")
    disk = Disk(home, tmp_path / "platter")
    subprocess.run([sys.executable, "-c", WRITER], cwd=home, env=disk.environment(), check=True)
    disk.cut_power(Random(0), 0)
    left = {path.name: path.read_text() for path in home.iterdir()}
    assert left == {"log": "synced ", "whole": "new", "view": "old", "removed": "old"}


def test_a_round_of_faults_breaks_no_invariant_and_a_false_record_would(tmp_path):
    played = Round(tmp_path.resolve(), seed=7, crashes=8).play()
    assert played.violations == []
    assert any(played.faults[kind] for kind in CRASHES)

    world = played.world
    world.effects.write_text(world.effects.read_text() * 2)
    world.notes["never sent"] = True
    for artifact in world.home.thread_folders.glob("*/artifact.md"):
        artifact.write_text("")
    found = invariants.check(world, played.server.requests[:-3], finished=True)
    assert {line.partition(":")[0] for line in found} == {"effects", "notices", "artifact", "ledger"}
