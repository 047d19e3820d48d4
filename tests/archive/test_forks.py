"""A fork stores only what is new in it, and keeps what it needs wherever it goes."""

import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from cortexfs.archive.deleting.removal import choose, delete_session
from cortexfs.archive.merging.homes import merge
from cortexfs.archive.moving.move import move
from cortexfs.archive.moving.pack import pack
from cortexfs.archive.verify import verify
from cortexfs.config.first_use import prepare_home
from cortexfs.errors import DamageError
from cortexfs.home.paths import Home
from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.tree import Tree
from cortexfs.reports.threads import thread_status
from cortexfs.runtime.runtime import Runtime
from tests.archive.rollout.archives import exported, imported
from tests.support import relay
from tests.support.model_server import Call
from tests.support.repositories import commit, contents, git, repository
from tests.support.runtime import make_repository

MB = 1_000_000


def prose(size, seed=0):
    """Text that compresses to about half, as source code does at the fastest setting."""
    pick = random.Random(seed)
    return "\n".join(pick.randbytes(49).hex() for _ in range(size // 99))


def disk(folder):
    """A file with several names counts once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values())


def requests_of(home, root):
    tree = Tree.read(home.sessions / root)
    return [tree.body(attempt.request) for attempt, _ in tree.scan(AttemptStarted)]


def new_home(folder):
    prepare_home(home := Home(folder))
    return home


async def ended(starting):
    run = await starting
    assert (await run.wait()).exit_code == 0
    return run


@pytest.fixture
def study(cortexfs, model_server):
    """A template in which one session reads, and then sums up."""
    cortexfs.use_profile(model_server.profile(contextWindow=10 * MB))
    stages = {"read": {"promptTemplate": "{{input}}"}, "sum": {"promptTemplate": "Sum up {{previousOutput}}"}}
    cortexfs.define("agents", "reader", {"persistSession": True, "stages": stages, "entryStage": "read"})
    edge = {"from": "reader:read", "to": "reader:sum", "condition": {"type": "always"}}
    template = {"name": "study", "agents": ["reader"], "entryAgent": "reader", "transitions": [edge]}
    cortexfs.define("templates", "study", template | {"maxTotalSteps": 2})
    model_server.respond("Done.")


async def test_disk_follows_unique_content_over_200_turns_and_20_forks(study, home, model_server, workspace):
    """Half of the context is the user's message, and half is what the agent read."""
    for number in range(198):
        (workspace / f"{number}.txt").write_text(prose(2500, number + 1))
    make_repository(workspace)
    model_server.script(*(Call("Read", {"file_path": f"{number}.txt"}) for number in range(198)))
    async with Runtime.open(home) as runtime:
        source = await ended(runtime.run_thread("study", prose(MB // 2), workspace=workspace))
        forks = [await ended(runtime.fork_thread(source.thread_id, 2)) for _ in range(20)]
    sent = [request.raw for request in model_server.requests]
    assert (len(sent), len(sent[199]) > MB) == (220, True)
    assert disk(source.tree.folder) < 4 * MB
    assert max(disk(fork.tree.folder) for fork in forks) < 30_000

    before = disk(home.sessions)
    await delete_session(home, source.tree.root)
    assert disk(home.sessions) < before
    assert [requests_of(home, fork.tree.root) for fork in forks] == [[each] for each in sent[200:]]


async def test_a_fork_of_a_fork_is_whole_wherever_it_goes(study, home, model_server, workspace, tmp_path):
    make_repository(workspace)
    message = prose(100_000)
    model_server.script("Read.", "a later confidence")
    async with Runtime.open(home) as runtime:
        source = await ended(runtime.run_thread("study", message, workspace=workspace))
        shutil.copytree(home.root, (before := Home(tmp_path / "before the forks")).root)
        first = await ended(runtime.fork_thread(source.thread_id, 2))
        second = await ended(runtime.fork_thread(first.thread_id, 2))
        sibling = await ended(runtime.fork_thread(source.thread_id, 2))
        again = await ended(runtime.fork_thread(source.thread_id, 1))
    assert message in model_server.requests[4 + 1].prompt
    assert disk(second.tree.folder) < 30_000

    def check(place, root=second.tree.root, thread=second.thread_id):
        assert requests_of(place, root) == [model_server.requests[3].raw]
        assert thread_status(place, thread).user_message == message
        assert not [problem for problem in verify(place) if not problem.repairable]

    check(home)
    importer = new_home(tmp_path / "importer")
    arrived = await imported(importer, exported(home, second.tree.root, tmp_path / "run.zip"), workspace)
    check(importer, arrived.session_id, arrived.threads[0])

    await delete_session(before, source.tree.root)
    merge(before, home.root)
    assert not (before.sessions / source.tree.root).exists()
    check(before)

    for gone in (again, source, first):
        await delete_session(home, gone.tree.root)
        check(home)
    assert not [path for path in home.sessions.rglob("*.jsonl") if b"confidence" in path.read_bytes()]
    pack(home, tmp_path / "home.tar.gz")
    merge(unpacker := new_home(tmp_path / "unpacker"), tmp_path / "home.tar.gz")
    with tarfile.open(tmp_path / "home.tar.gz") as archive:
        assert sum(entry.islnk() for entry in archive) == 2
    merge(
        by_hand := new_home(tmp_path / "by hand"),
        Path(shutil.make_archive(tmp_path / "own", "tar", *os.path.split(home.root))),
    )
    move(home, (moved := Home(tmp_path / "moved")).root)
    for place in (unpacker, by_hand, moved):
        check(place)
        assert disk(place.sessions) == disk(home.sessions)

    shutil.rmtree(home.sessions / sibling.tree.root / "inherited")
    assert f"was forked from {source.tree.root}" in verify(home)[0].message
    assert source.tree.root in thread_status(home, sibling.thread_id).warnings[0]
    with pytest.raises(DamageError, match="not in this Home"):
        requests_of(home, sibling.tree.root)


def write_in_two_rounds(machine, model_server):
    """Steps 1 and 3 each write a file."""
    first, second = (Call("Write", {"file_path": name, "content": name}) for name in ("first", "second"))
    model_server.script(first, "Wrote.", "Not yet.", second, "Wrote.")
    return machine.events("thread", "run", "pair", "go")[-1]


def fork(machine, thread, step):
    return machine.events("thread", "fork", thread, "--from-step", step)[-1]


def test_landing_a_fork_keeps_what_the_user_has_committed_since(laptop, model_server, workspace):
    repository(workspace)
    source = write_in_two_rounds(laptop, model_server)["threadId"]
    laptop("thread", "undo", source)
    commit(workspace, {"mine": "later work"})
    laptop("thread", "land", fork(laptop, source, 3)["threadId"])
    assert set(contents(workspace)) == {"README.md", "first", "mine"}


def test_a_fork_that_wrote_nothing_passes_its_files_on(laptop, machine, model_server, workspace, tmp_path):
    git(tmp_path, "clone", repository(workspace), tmp_path / "clone")
    commit(workspace, {"unpushed": "text"})
    first = fork(laptop, write_in_two_rounds(laptop, model_server)["threadId"], 4)
    laptop("export", first["sessionId"], "-o", tmp_path / "fork.zip")

    server = machine("server")
    server.workspace = tmp_path / "clone"
    relay.set_up(server, model_server)
    second = fork(server, server.json("import", tmp_path / "fork.zip")["threads"][0], 4)
    (worktree,) = server.home.worktrees.glob("*/")
    assert set(contents(worktree)) == {"README.md", "unpushed", "first", "second"}
    assert "based on HEAD" in thread_status(server.home, second["threadId"]).warnings[0]


def test_outside_git_a_fork_needs_the_files_that_undo_took_back(laptop, model_server):
    source = write_in_two_rounds(laptop, model_server)["threadId"]
    laptop("thread", "undo", source)
    assert "git init" in laptop("thread", "fork", source, "--from-step", 3, code=2).stderr
    fork(laptop, source, 1)


def test_a_pack_and_a_deletion_each_name_what_they_leave(laptop, model_server, workspace, tmp_path):
    repository(workspace)
    source = laptop.events("thread", "run", "pair", prose(5000))[-1]
    heir = fork(laptop, source["threadId"], 2)
    (worktree,) = laptop.home.worktrees.glob("*/")
    assert worktree.name in laptop("data", "pack", tmp_path / "home.tar.gz").stderr
    assert heir["sessionId"] in laptop("session", "delete", source["sessionId"]).stderr
    assert laptop.json("session", "delete", heir["sessionId"])["keptIn"] == []


async def test_pruning_by_size_counts_a_shared_copy_once(study, home, workspace):
    make_repository(workspace)
    async with Runtime.open(home) as runtime:
        source = await ended(runtime.run_thread("study", prose(200_000), workspace=workspace))
        for _ in range(3):
            await ended(runtime.fork_thread(source.thread_id, 2))
    await delete_session(home, source.tree.root)
    used = disk(home.sessions) + disk(home.thread_folders)
    assert choose(home, None, used) == []
    assert choose(home, None, used - 1000)
