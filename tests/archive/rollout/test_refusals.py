import gzip
import hashlib
import random
import struct
import warnings
import zipfile
import zlib

import pytest

from cortexfs.archive.rollout.manifest import RefusedError
from cortexfs.archive.verify import verify
from cortexfs.errors import DamageError
from cortexfs.record import bodies
from cortexfs.reports.threads import thread_status
from tests.archive.rollout.archives import contents, edit_events, exported, imported, measured, repack, traces
from tests.threads.team import write


@pytest.fixture
def rollout(team, tmp_path):
    team.agent("worker", write("a.txt", "first"), "Done.")
    team.template(["worker"])
    return exported(team.home, team.run()["sessionId"], tmp_path / "run.zip")


def changing(tag, **fields):
    return lambda manifest, entries: edit_events(
        manifest, entries, lambda event: event.update(fields) if event["type"] == tag else None
    )


def add_object(entries, kind, content):
    data = b"%b %d\0%b" % (kind, len(content), content)
    name = hashlib.sha1(data).hexdigest()
    entries[f"snapshots/{name[:2]}/{name[2:]}"] = zlib.compress(data)
    return name


def tree_with(file):
    def alter(manifest, entries):
        blob = bytes.fromhex(add_object(entries, b"blob", b"x"))
        manifest["snapshots"].append(add_object(entries, b"tree", b"100644 %b\0%b" % (file, blob)))

    return alter


def first_blob(entries):
    objects = (name for name in entries if name.startswith("snapshots/"))
    return next(name for name in objects if zlib.decompress(entries[name]).startswith(b"blob"))


FAULTS = [
    ("no place", lambda m, e: e.update({"../outside": b"x"})),
    ("no place", lambda m, e: e.update({"/journal.jsonl": b"x"})),
    ("no place", lambda m, e: e.update({"inherited/../../journal.jsonl": b"x"})),
    ("no place", lambda m, e: e.update({"snapshots/info/alternates": b"x"})),
    ("part of bodies.bin", lambda m, e: e.update({"bodies.bin.part-000001": b"x"})),
    ("reads version 1", lambda m, e: m.update(version=2)),
    ("root session", lambda m, e: m.update(sessionId="../ses_0123456789ab")),
    ("not those that", lambda m, e: m["journals"].append({"folder": "../", "head": ""})),
    ("revision", lambda m, e: m["journals"][0].update(head="0" * 32)),
    ("its hash", lambda m, e: e.update({"journal.jsonl": e["journal.jsonl"].replace(b"Done", b"Gone")})),
    ("not accept", tree_with(b"..")),
    ("not accept", tree_with(b".git")),
    ("not accept", lambda m, e: e.pop(first_blob(e))),
    ("not accept", lambda m, e: e.update({first_blob(e): zlib.compress(b"blob 1\0y")})),
    ("not a Git tree", lambda m, e: m["snapshots"].append(add_object(e, b"blob", b"x"))),
    ("admits no gap", lambda m, e: m["snapshots"].pop()),
    ("session.created", changing("session.created", id="../../outside")),
    ("attempt.finished", changing("attempt.finished", cost={"estimated": "NaN"})),
    ("impossible body", changing("attempt.started", request="0:-1:0")),
    ("Git hash", changing("step.writing", snapshot="--help")),
    ("value.kept", changing("value.kept", value={})),
    ("fit together", changing("step.finished", step=9)),
]


async def test_a_faulty_archive_is_refused_and_creates_nothing(rollout, other, workspace, tmp_path):
    for cause, alter in FAULTS:
        manifest, entries = contents(rollout)
        alter(manifest, entries)
        repack(file := tmp_path / "faulty.zip", manifest, entries)
        with pytest.raises(RefusedError, match=cause):
            await imported(other, file, workspace)
        assert traces(other) == []


async def test_an_archive_cannot_point_at_files_tasks_or_spend_here(rollout, other, workspace):
    manifest, entries = contents(rollout)
    task = {"task": {"project": "app", "id": "1"}, "channel": "C1"}
    changing("thread.created", artifactPath="config/settings.json", metadata=task)(manifest, entries)
    changing("attempt.started", source="")(manifest, entries)
    repack(rollout, manifest, entries)
    (thread,) = (await imported(other, rollout, workspace)).threads
    view = thread_status(other, thread)
    assert view.artifact_path.endswith(f"tmp/threads/{thread}/artifact.md")
    assert (view.accounting.usd.total, view.accounting.calls) == (0, 0)
    assert "C1" not in repr(view)


async def test_any_changed_byte_is_refused_or_harmless(rollout, other, workspace, tmp_path):
    data, dice, refused = rollout.read_bytes(), random.Random(8), 0
    for _ in range(60):
        changed = bytearray(data)
        changed[dice.randrange(len(data) - dice.choice([len(data), 900]), len(data))] ^= 1 << dice.randrange(
            8
        )
        (file := tmp_path / "changed.zip").write_bytes(changed)
        try:
            await imported(other, file, workspace)
        except RefusedError:
            refused += 1
    assert refused > 20
    assert verify(other) == []


def wrong_hash(file):
    manifest, entries = contents(file)
    entries["bodies.bin"] = entries["bodies.bin"][::-1]
    repack(file, manifest, entries, rehash=False)


def duplicate(file):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "a") as archive:
        archive.writestr("journal.jsonl", "")


def large_entry(file):
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bodies.bin.part-000000", bytes((64 << 20) + 1))


def large_total(file):
    with zipfile.ZipFile(file, "w") as archive:
        for number in range(257):
            archive.writestr(f"bodies.bin.part-{number:06}", "")
            archive.filelist[-1].file_size = 64 << 20


def understated(file):
    manifest, entries = contents(file)
    size = len(entries["bodies.bin"])
    repack(file, manifest, entries | {"bodies.bin": bytes(300 << 20)}, rehash=False)
    data = file.read_bytes()
    file.write_bytes(data.replace(struct.pack("<I", 300 << 20), struct.pack("<I", size)))


def many_entries(file):
    with zipfile.ZipFile(file, "w") as archive:
        for number in range(100_001):
            archive.writestr(str(number), "")


def large_transcript(file):
    file.write_bytes(gzip.compress(b" " * (8 << 20)) * 200)


def test_a_body_that_inflates_past_the_limit_is_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_BYTES", 1000)
    frame = bytes(24) + zlib.compress(bytes(1001))
    (tmp_path / bodies.FILE).write_bytes(frame)
    with pytest.raises(DamageError, match="too large"):
        bodies.read_body(tmp_path, f"0:{len(frame)}:{zlib.crc32(frame)}")


def test_refusals_stay_under_a_memory_cap(rollout, other, workspace):
    sound = rollout.read_bytes()
    for spoil, cause in {
        wrong_hash: "SHA-256",
        duplicate: "twice",
        large_entry: "larger than 64 MiB",
        large_total: "16 GiB",
        understated: "not a whole ZIP",
        many_entries: "100,000 entries",
        large_transcript: "64 MiB",
    }.items():
        rollout.write_bytes(sound)
        spoil(rollout)
        code, peak, stderr = measured("import", rollout, "--home", other.root, cwd=workspace)
        assert (code, cause in stderr, peak < 200, traces(other)) == (2, True, True, []), (stderr, peak)


@pytest.mark.parametrize("top", ["", "./", "my run/"])
async def test_a_rollout_that_was_unzipped_and_zipped_again_is_imported(
    rollout, other, workspace, tmp_path, top
):
    with zipfile.ZipFile(rollout) as original, zipfile.ZipFile(tmp_path / "again.zip", "w") as again:
        for name in (f"{top}snapshots/", f"{top}.DS_Store", f"__MACOSX/{top}._manifest.json"):
            again.writestr(name, b"")
        for name in original.namelist():
            again.writestr(top + name, original.read(name))
    await imported(other, tmp_path / "again.zip", workspace)
    assert (len(list(other.sessions.iterdir())), verify(other)) == (1, [])
