import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from cortexfs.archive.verify import repair, verify
from cortexfs.home.lock import identity
from cortexfs.reports.sessions import list_sessions
from cortexfs.reports.stats import home_stats
from tests.support.model_server import Call, Reply
from tests.support.relay import ADD_TASK, calls_paid, git, write_artifact

# Runs the command, and stops it at its Nth write: by a kill, or as a disk that is full from then on.
FAULTY = """
import errno, os, sys
fault, left = sys.argv.pop(1), int(sys.argv.pop(1))
def audit(event, arguments):
    global left
    creates = event == "open" and arguments[2] & os.O_CREAT
    if creates or event in ("os.rename", "os.mkdir", "subprocess.Popen"):
        left -= 1
        if left < 0 and fault == "kill":
            os.kill(os.getpid(), 9)
        if left < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
import git, cortexfs.archive.moving.move
from cortexfs.cli.main import main
sys.addaudithook(audit)
try:
    main()
finally:
    print(-left)
"""


def dispatcher(machine):
    return json.loads(machine.read("context/projects/app/project.json"))["dispatcher"]


def run_faulty(machine, fault, writes, *arguments):
    command = [
        sys.executable,
        "-B",
        "-c",
        FAULTY,
        fault,
        str(writes),
        "--home",
        machine.home.root,
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_moved_home_works_without_its_original(laptop, machine):
    result = laptop.events("thread", "run", "pair", "x")[-1]
    laptop(*ADD_TASK)
    laptop.write("config/settings.local.json", {"controlProfile": "autonomous"})
    moved = machine("new place")
    laptop("data", "move", moved.home.root, "--remove-original")
    assert not list(laptop.home.root.parent.glob("laptop*"))
    assert moved.json("thread", "status", result["threadId"])["artifactPath"].startswith(str(moved.home.root))
    assert (dispatcher(moved), verify(moved.home)) == (identity(moved.home), [])
    assert "autonomous" in moved.read("config/settings.local.json")
    moved("send", "hello")
    assert calls_paid(moved.json("stats")) == 3


@pytest.fixture
def elsewhere(tmp_path):
    """A folder on another file system, where the machine has one to write to."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else tmp_path) as folder:
        yield Path(folder)


def test_a_move_to_another_file_system_keeps_worktrees_links_and_privacy(
    laptop, machine, model_server, workspace, tmp_path, elsewhere
):
    git(workspace, "init", "-q")
    git(workspace, "commit", "-qm", "First", "--allow-empty")
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "new"}), "written")
    thread = laptop.events("thread", "run", "pair", "x", "--worktree")[-1]["threadId"]
    (tmp_path / "dotfile.md").write_text("Be brief.\n")
    (laptop.home.prompts / "linked.md").symlink_to("../../dotfile.md")
    laptop.write("keys/one", "secret").parent.chmod(0o700)
    assert laptop.json("data", "pack", tmp_path / "pack")["outside"] == ["prompts/linked.md"]

    moved = machine(elsewhere / "new place")
    laptop("data", "move", moved.home.root, "--remove-original")
    assert (moved.read("prompts/linked.md"), verify(moved.home)) == ("Be brief.\n", [])
    assert (moved.home.root / "keys").stat().st_mode & 0o077 == 0
    moved("thread", "land", thread)
    assert (workspace / "new.txt").read_text() == "new"


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_agent_program_goes_on_where_its_own_session_stayed_behind(
    name,
    programs,
    machine,
    model_server,
    workspace,
    tmp_path,
):
    laptop, moved = machine("laptop"), machine("new place")
    laptop.use_profile(programs[name].profile(model_server))
    model_server.respond("The word is marmalade.")
    session = laptop.events("send", "Think of a word.")[-1]["sessionId"]
    laptop("data", "move", moved.home.root, "--remove-original")
    for state in (*Path.home().glob(".claude/projects"), *Path.home().glob(".codex/sessions")):
        shutil.rmtree(state)
    moved.workspace = workspace.rename(tmp_path / "my project")
    moved("data", "rebind", f"{workspace}/")
    moved("send", "Which was it?", "--session", session)
    assert "marmalade" in model_server.requests[-1].text
    assert moved.json("stats")["accounting"]["calls"] == len(model_server.requests)


def test_approvals_and_waiting_posts_travel_with_a_move_and_never_with_a_merge(laptop, machine):
    server = machine("server", copy_of=laptop)
    for side in (laptop, server):
        name = side.home.root.name
        side.write("data/meta/plugin-approvals.json", {name: "generation"})
        side.write("data/meta/slack/state.json", {"outbox": [{"text": name}]})
        side.write(f"data/meta/slack/topics/{name}.json", {})
    assert server.merge(laptop) == {"data/meta/slack/topics/laptop.json": "added"}
    assert laptop.json("data", "move", server.home.root)["changes"] == []
    assert json.loads(server.read("data/meta/plugin-approvals.json")).keys() == {"laptop", "server"}
    assert len(json.loads(server.read("data/meta/slack/state.json"))["outbox"]) == 2


def test_a_move_into_a_home_takes_permissions_and_private_files_along(laptop, machine, model_server):
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "new"}), "done")
    thread = laptop.events("send", "hello")[-1]["threadId"]
    laptop(*ADD_TASK)
    for path in ("hooks/a.sh", "config/profiles.local.json", ".env", "notes/mine.txt"):
        laptop.write(path, "{}")
    git(laptop.home.root, "branch", "experiment")
    server = machine("server")
    server.write(".env", "theirs")
    assert laptop.json("data", "move", server.home.root, "--remove-original")["merged"]
    assert {"hooks/a.sh", "config/profiles.local.json", "notes/mine.txt"} <= server.files().keys()
    assert sorted(path.read_text() for path in server.home.root.glob(".env*")) == ["theirs", "{}"]
    assert "experiment" in git(server.home.root, "for-each-ref")
    assert (dispatcher(server), calls_paid(server.json("stats"))) == (identity(server.home), 2)
    assert "+new" in server("thread", "diff", thread).stdout


def test_a_move_refuses_a_place_that_it_could_harm(laptop, tmp_path):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents" / "thesis").touch()
    assert "neither empty" in laptop("data", "move", tmp_path / "documents", code=2).stderr
    assert "inside" in laptop("data", "move", laptop.home.root / "x", "--remove-original", code=2).stderr


@pytest.mark.parametrize("command", ["merge", "move", "move into a Home"])
def test_a_kill_or_a_full_disk_at_any_point_loses_nothing(laptop, machine, model_server, command):
    session = laptop.events("send", "shared")[-1]["sessionId"]
    server = machine("server", copy_of=laptop)
    model_server.script(write_artifact("draft\n"), "written")
    laptop("thread", "run", "pair", "x")
    laptop("send", "more", "--session", session)
    laptop(*ADD_TASK)
    laptop.write("prompts/directives/a.md", "laptop\n")
    server.write("prompts/directives/a.md", "server\n")

    def attempt(name, fault, writes):
        source = machine(f"source-{name}", copy_of=laptop)
        target = machine(f"target-{name}", copy_of=None if command == "move" else server)
        actor, arguments = (
            (target, ("merge", source.home.root))
            if command == "merge"
            else (source, ("move", target.home.root))
        )
        stopped = run_faulty(actor, fault, writes, "data", *arguments)
        assert home_stats(source.home).accounting.calls == 5
        if stopped.returncode:
            actor("data", *arguments)
        assert (home_stats(target.home).accounting.calls, len(list_sessions(target.home))) == (5, 2)
        assert not [problem for problem in verify(target.home) if not problem.repairable]
        versions = {path.read_text() for path in target.home.prompts.glob("directives/a.md*")}
        assert versions == ({"laptop\n"} if command == "move" else {"laptop\n", "server\n"})
        assert [path.read_text() for path in target.home.thread_folders.glob("*/artifact*")].count(
            "draft\n"
        ) == 1
        git(target.home.root, "fsck")
        return stopped

    total = int(attempt("whole", "kill", 10**6).stdout.split()[-1]) + 10**6
    points = random.Random(6).sample(
        range(total), min(total, int(os.environ.get("PYTEST_FAULT_POINTS", "4")))
    )
    for number, point in enumerate(points):
        assert "Traceback" not in attempt(number, ("kill", "full")[number % 2], point).stderr


def test_a_pack_made_in_mid_run_is_consistent_and_a_broken_one_is_refused(
    laptop, machine, model_server, tmp_path
):
    model_server.script("written", Reply("", broken="hang"))
    laptop.start("thread", "run", "pair", "x")
    model_server.wait_for(2)
    laptop("data", "pack", pack := tmp_path / "home.tar.gz")
    assert pack.stat().st_mode & 0o077 == 0
    with tarfile.open(pack) as archive:
        assert not [name for name in archive.getnames() if name.startswith("run")]

    server = machine("server")
    (tmp_path / "cut").write_bytes(pack.read_bytes()[:-6])
    with tarfile.open(tmp_path / "escaping", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
    assert "not a whole pack" in server("data", "merge", tmp_path / "cut", code=2).stderr
    assert "outside a Home" in server("data", "merge", tmp_path / "escaping", code=2).stderr
    assert server.json("session", "list") == []

    server.merge(pack)
    (row,) = server.json("thread", "list")
    assert (row["stopReason"], row["stepCount"]) == ("interrupted", 2)
    assert [problem for problem in verify(server.home) if not problem.repairable] == []
    assert "added" not in server.merge(pack).values()


def test_a_handoff_passes_on_the_project_with_its_code(laptop, machine, model_server, workspace, tmp_path):
    git(workspace, "init", "-q")
    git(workspace, "commit", "-qm", "First", "--allow-empty")
    git(tmp_path, "clone", "-q", workspace, clone := tmp_path / "clone")
    server = machine("server", copy_of=laptop)
    laptop(*ADD_TASK)
    model_server.script(Call("Write", {"file_path": "new.txt", "content": "new"}), "done")
    laptop("task", "run")
    laptop(*ADD_TASK)
    pack = tmp_path / "home.tar.gz"
    assert laptop.json("data", "pack", pack, "--handoff")["handedOff"] == ["app"]
    before = len(model_server.requests)
    laptop("task", "run", code=None)
    assert len(model_server.requests) == before

    server.merge(pack)
    assert dispatcher(server) == identity(server.home)
    assert "another project" in server("data", "rebind", "workspace", tmp_path, code=2).stderr
    server("data", "rebind", "workspace", clone)
    assert git(clone, "show", "cortex/app:new.txt") == "new"
    server("task", "run", cwd=clone)
    assert [task["status"] for task in server.json("task", "list", "--all")] == ["done", "done"]
    laptop.merge(server)
    assert dispatcher(laptop) == identity(server.home)


def test_verification_names_damage_and_repair_rebuilds_every_view(laptop):
    result = laptop.events("thread", "run", "pair", "x")[-1]
    folder = laptop.home.sessions / result["sessionId"]
    transcript = (folder / "transcript.md").read_bytes()
    views = {path.name for path in folder.iterdir()}
    assert verify(laptop.home) == []

    for view in (*folder.glob("*.json"), folder / "transcript.md", laptop.home.index / "trees.jsonl"):
        view.unlink()
    assert {problem.repairable for problem in verify(laptop.home)} == {True}
    repair(laptop.home)
    assert ({path.name for path in folder.iterdir()}, (folder / "transcript.md").read_bytes()) == (
        views,
        transcript,
    )

    with (folder / "bodies.bin").open("r+b") as bodies:
        bodies.write(b"oops")
    (problem,) = verify(laptop.home)
    assert "at byte 0" in problem.message


def test_a_pack_and_a_rollout_each_name_the_command_that_takes_them(laptop, tmp_path):
    laptop("export", laptop.events("send", "hello")[-1]["sessionId"], "-o", tmp_path / "run.zip")
    laptop("data", "pack", tmp_path / "home.tar.gz")
    assert "`cortexfs import`" in laptop("data", "merge", tmp_path / "run.zip", code=2).stderr
    assert "`cortexfs data merge`" in laptop("import", tmp_path / "home.tar.gz", code=2).stderr
