import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from cortexfs.archive.merging.histories import Histories
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.reports.views import Projector
from cortexfs.threads.recovery import clean
from tests.support.model_server import Reply
from tests.support.relay import ADD_TASK, calls_paid, git, write_artifact

TASKS = "context/projects/app/TASKS.yaml"
CHECKPOINT = "context/projects/app/manager/m1/artifact.md"
BACKLOG = """\
tasks:
  # The plan.
  - id: m1
    text: Lead the work
    template: manager
  - id: t1
    text: First
    priority: low
"""


def commit(machine, message):
    git(machine.home.root, "add", "-A")
    git(machine.home.root, "commit", "-qm", message)


def test_two_copies_that_both_worked_end_with_everything_and_the_true_spend(laptop, machine, model_server):
    session = laptop.events("send", "shared beginning")[-1]["sessionId"]
    laptop("task", "add", "--project", "app", "--text", "t", "--done-when", "d", "--template", "default")
    laptop.write(TASKS, BACKLOG)
    laptop.write(CHECKPOINT, "start\n")
    commit(laptop, "Plan")
    server = machine("server", copy_of=laptop)
    threads = []
    for side, edit in ((laptop, ("First", "First, reworded")), (server, ("low", "high"))):
        name = side.home.root.name
        side("send", f"on the {name}", "--session", session)
        model_server.script(write_artifact(f"by {name}\n"), "written")
        threads.append(side.events("thread", "run", "pair", name)[-1]["threadId"])
        side.write(TASKS, BACKLOG.replace(*edit) + f"  - id: {name}\n    text: From the {name}\n")
        side.write(CHECKPOINT, f"start\n{name}\n")
        commit(side, f"Checkpoint on the {name}")

    before = (laptop.files(), server.files())
    preview = laptop.merge(server, "--dry-run")
    assert (laptop.files(), server.files()) == before
    assert laptop.merge(server) == preview
    assert server.files() == before[1]
    assert preview[CHECKPOINT] == "conflict"
    assert laptop.read(CHECKPOINT) == "start\nlaptop\n"
    server.merge(laptop)

    for side in (laptop, server):
        assert calls_paid(side.json("stats")) == len(model_server.requests)
        branches = [row["id"] for row in side.json("session", "list") if row["id"].startswith(session)]
        prompts = {side.json("session", "show", id)["messages"][2]["text"].split()[-1] for id in branches}
        assert prompts == {"laptop", "server"}
        assert [side.read(f"tmp/threads/{id}/artifact.md") for id in threads] == [
            "by laptop\n",
            "by server\n",
        ]
        tasks = {task["id"]: task for task in side.json("task", "list", "--all")}
        assert tasks.keys() == {"m1", "t1", "laptop", "server"}
        assert (tasks["t1"]["text"], tasks["t1"]["priority"], tasks["m1"]["paused"]) == (
            "First, reworded",
            "high",
            True,
        )
        checkpoints = {path.read_text() for path in side.home.root.glob(f"{CHECKPOINT}*")}
        assert checkpoints == {"start\nlaptop\n", "start\nserver\n"}
        assert "# The plan." in side.read(TASKS)
        log = git(side.home.root, "log", "--format=%s", "--", CHECKPOINT)
        assert {"Checkpoint on the laptop", "Checkpoint on the server"} <= {*log.splitlines()}
        assert git(side.home.root, "status", "--porcelain") == ""

    settled = laptop.files()
    assert laptop.merge(server) == {}
    assert laptop.files() == settled
    branch = next(row["id"] for row in laptop.json("session", "list") if "." in row["id"])
    laptop("send", "go on there", "--session", branch)
    assert "on the server" in model_server.requests[-1].text


def test_a_thread_copied_in_mid_run_resumes_elsewhere_and_is_paid_once(
    laptop, machine, model_server, workspace
):
    server = machine("a server", copy_of=laptop)
    model_server.script(write_artifact("draft\n"), "written", Reply("", broken="hang"))
    process = laptop.start("thread", "run", "pair", "x")
    model_server.wait_for(3)
    server.merge(laptop)
    (row,) = server.json("thread", "list")
    assert (row["stopReason"], laptop.json("thread", "list")[0]["status"]) == ("interrupted", "running")
    process.kill()
    process.wait()

    moved = workspace.rename(workspace.with_name("my project"))
    server.workspace = laptop.workspace = moved
    assert "data rebind" in server("thread", "resume", row["id"], code=2).stderr
    server("data", "rebind", "/on/the/laptop/workspace", moved)
    assert server.events("thread", "resume", row["id"])[-1]["stopReason"] == "converged"
    assert len(model_server.requests) == 4

    assert laptop.merge(server)[f"data/sessions/{row['sessionId']}"] == "advanced"
    assert laptop.json("thread", "status", row["id"])["status"] == "completed"
    assert laptop.json("stats")["accounting"]["attempts"] == 4


def test_an_attempt_that_one_copy_saw_end_is_not_unknown(laptop, machine, model_server):
    copies = []
    model_server.script(lambda request: copies.append(machine("copy", copy_of=laptop)) or "first")
    session = laptop.events("send", "x")[-1]["sessionId"]
    copies[0]("send", "again", "--session", session)
    assert copies[0].json("stats")["accounting"]["usd"]["total"] is None
    copies[0].merge(laptop)
    assert calls_paid(copies[0].json("stats")) == 2


def test_commands_and_permissions_wait_for_consent_and_secrets_stay_behind(laptop, machine):
    stranger = machine("stranger")
    stranger.write("hooks/notify.sh", "echo hi\n").chmod(0o755)
    stranger.write("config/settings.json", {"controlProfile": "full_access"})
    stranger.write("config/settings.local.json", {})
    stranger.write("prompts/directives/new.md", "Be brief.\n")
    stranger.write("prompts/directives/leak.md", "sk-0123456789abcdef\n")
    laptop.use_profile({"backend": "api", "api": "anthropic", "model": "m", "apiKeyEnv": "MY_KEY"})
    subprocess.run(["chmod", "-R", "a-w", stranger.home.root], check=True)
    changes = laptop.json("data", "merge", stranger.home.root, env={"MY_KEY": "sk-0123456789abcdef"})[
        "changes"
    ]
    subprocess.run(["chmod", "-R", "u+w", stranger.home.root], check=True)
    actions = {each["path"]: each["action"] for each in changes}
    assert (actions["hooks/notify.sh"], actions["config/settings.json"]) == ("held", "held")
    assert (actions["prompts/directives/new.md"], actions["prompts/directives/leak.md"]) == (
        "added",
        "skipped",
    )
    assert not {"hooks/notify.sh", "config/settings.local.json"} & laptop.files().keys()
    assert "sk-0123" not in git(laptop.home.root, "log", "-p", "--all")

    stranger.merge(laptop)
    assert stranger.read("hooks/notify.sh") == "echo hi\n"
    assert json.loads(stranger.read("config/settings.json")) == {"controlProfile": "full_access"}
    laptop("data", "accept", "hooks/notify.sh")
    assert (
        subprocess.run(["sh", "-c", laptop.home.hooks / "notify.sh"], capture_output=True).stdout == b"hi\n"
    )


def test_tasks_never_become_startable_in_two_homes(laptop, machine):
    other = machine("other")
    for side, text in ((laptop, "mine"), (other, "theirs")):
        side(
            "task", "add", "--project", "app", "--text", text, "--done-when", "done", "--template", "default"
        )
    other("task", "add", "--project", "web", "--text", "web", "--done-when", "done", "--template", "default")
    laptop.merge(other)
    paused = {task["text"]: bool(task.get("paused")) for task in laptop.json("task", "list", "--all")}
    assert paused == {"mine": False, "theirs": True, "web": False}
    assert laptop.read("context/projects/web/project.json") == other.read("context/projects/web/project.json")


def test_a_task_that_both_homes_ran_is_charged_for_both(laptop, machine):
    task = laptop.json(*ADD_TASK)["id"]
    server = machine("server", copy_of=laptop)
    laptop("task", "run")
    server("task", "run", "--take-over")
    sessions = [side.json("session", "list")[0]["id"] for side in (server, laptop)]
    laptop.merge(server)
    assert json.loads(laptop.read("data/backlog/app.json"))[task]["sessions"] == sessions
    assert laptop.json("report")["projects"][0]["tasks"][0]["costUsd"] == 0.0009
    assert laptop.merge(server) == {}


@pytest.mark.parametrize("path", ["data/backlog/app.json", "context/projects/app/project.json", TASKS])
def test_a_broken_file_of_a_project_is_named_and_the_rest_is_merged(laptop, machine, path):
    server = machine("server", copy_of=laptop)
    server(*ADD_TASK)
    server.write(path, "{ half typed")
    server.write("prompts/directives/new.md", "Be brief.\n")
    actions = laptop.merge(server)
    assert (actions["context/projects/app"], actions["prompts/directives/new.md"]) == ("damaged", "added")


def test_dropped_mail_in_a_pack_is_delivered_once_however_often_it_is_merged(
    laptop, machine, model_server, tmp_path
):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    laptop.write(f"data/inbox/{session}/note.md", "mind the tests")
    laptop("data", "pack", tmp_path / "pack")
    server = machine("server", copy_of=laptop)
    shutil.rmtree(server.home.inbox)
    for _ in range(2):
        server.merge(tmp_path / "pack")
        server("send", "go on", "--session", session)
    assert model_server.requests[-1].raw.count(b"mind the tests") == 1


def test_cleaning_up_on_both_sides_makes_no_branch(laptop, machine):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    server = machine("server", copy_of=laptop)
    for side in (laptop, server):
        store = Store(side.home, Secrets(), Projector(side.home))
        with store.holding(session) as tree:
            assert clean(side.home, tree, datetime.now(UTC) + timedelta(days=8))
    assert laptop.merge(server) == {}
    server("send", "more", "--session", session)
    assert laptop.merge(server)[f"data/sessions/{session}"] == "advanced"
    assert calls_paid(laptop.json("stats")) == 2


def test_a_fork_outlives_its_source(laptop, model_server, workspace):
    git(workspace, "init", "-q")
    git(workspace, "commit", "-qm", "First", "--allow-empty")
    laptop.define("agents", "writer", {"persistSession": True})
    model_server.script("remember me", "no", "second", "[APPROVED]")
    source = laptop.events("thread", "run", "pair", "x")[-1]
    fork = laptop.events("thread", "fork", source["threadId"], "--from-step", 3)[-1]
    laptop("session", "delete", source["sessionId"])
    writer = laptop.json("thread", "status", fork["threadId"])["steps"][0]["sessionId"]
    assert "remember me" in laptop("session", "show", writer).stdout
    assert calls_paid(laptop.json("stats")) == len(model_server.requests)


def test_a_sound_copy_arrives_beside_a_damaged_one(laptop, machine):
    session = laptop.events("send", "hello")[-1]["sessionId"]
    backup = machine("backup", copy_of=laptop)
    backup("send", "more", "--session", session)
    journal = laptop.home.sessions / session / "journal.jsonl"
    journal.write_bytes(damaged := journal.read_bytes().replace(b"hello", b"jello"))
    assert "kept_twice" in laptop.merge(backup).values()
    assert journal.read_bytes() == damaged
    assert calls_paid(laptop.json("stats")) == 2


def test_odd_names_neither_stop_a_merge_nor_double_the_spend(laptop, machine):
    result = laptop.events("thread", "run", "pair", "x")[-1]
    folder = laptop.home.sessions / result["sessionId"]
    shutil.copytree(folder, f"{folder} copy")
    for name in (
        "data/sessions/ses_notes",
        "tmp/threads/.DS_Store",
        f"tmp/threads/{result['threadId']}/a\nb",
    ):
        laptop.write(name, "x")
    server = machine("server")
    assert server.merge(laptop)["data/sessions"] == "damaged"
    laptop.home.pending.unlink()
    assert [calls_paid(side.json("stats")) for side in (laptop, server)] == [2, 2]
    assert "copy is not named like a session" in laptop("doctor", code=1).stdout
    for path in ("~nobody-here/x", "-", "\udcff"):
        assert "Traceback" not in server("data", "merge", path, code=2).stderr


def test_a_source_that_cannot_be_merged_is_refused_untouched(laptop, machine, tmp_path):
    newer = machine("newer", copy_of=laptop)
    newer.write("home.json", {"format": 999})
    (tmp_path / "junk").write_text("junk")
    before = laptop.files()
    sources = {newer.home.root: "Upgrade", tmp_path / "none": "not exist", tmp_path: "no home.json"}
    for source, cause in (
        sources | {tmp_path / "junk": "not a whole pack", laptop.home.root: "this Home"}
    ).items():
        assert cause in laptop("data", "merge", source, code=2).stderr
    assert laptop.files() == before
    shutil.rmtree(newer.home.root / ".git")
    newer.write("home.json", {"format": 1})
    assert laptop.merge(newer) == {}


def test_a_secret_that_is_saved_just_after_the_check_is_not_merged(laptop, machine):
    source = machine("source", copy_of=laptop)
    source.write("context/note.md", "harmless\n")

    def check_while_the_user_saves(data):
        if data == b"harmless\n":
            source.write("context/note.md", "a token\n")

    with Histories.compare(laptop.home, source.home, check_while_the_user_saves) as histories:
        assert {each.path: each.theirs.content for each in histories.differences()}[
            "context/note.md"
        ] == b"harmless\n"


@pytest.mark.parametrize("command", ["merge", "move"])
def test_homes_that_were_copied_without_their_empty_folders_are_joined(laptop, machine, command):
    source = machine("source", copy_of=laptop)
    source.write("context/note.md", "kept\n")
    commit(source, "Write a note")
    for each in (source, laptop):
        git(each.home.root, "gc", "-q")
        shutil.rmtree(each.home.root / ".git/refs")
    if command == "merge":
        laptop("data", "merge", source.home.root, "--dry-run")
        laptop("data", "merge", source.home.root)
        assert not (source.home.root / ".git/refs").exists()
    else:
        source("data", "move", laptop.home.root)
    assert "Write a note" in git(laptop.home.root, "log", "--", "context/note.md")


WRITTEN_KEY = "sk-Zq81xPw7Lm3Vt9Rb2Nc5Hd4"


def settings_with_key(slip):
    return (
        '{"mcpServers": {"a": {"command": "serve", "env": {"A_TOKEN": "' + WRITTEN_KEY + '"}}}' + slip + "}"
    )


@pytest.mark.parametrize("slip", ["", ","])
def test_a_key_that_only_the_source_knows_is_not_merged(laptop, machine, slip):
    other = machine("other")
    other.write("config/settings.json", settings_with_key(slip))
    other.write("prompts/directives/leak.md", WRITTEN_KEY)
    actions = {
        each["path"]: each["action"] for each in laptop.json("data", "merge", other.home.root)["changes"]
    }
    assert actions["config/settings.json"] == actions["prompts/directives/leak.md"] == "skipped"
    assert WRITTEN_KEY not in git(laptop.home.root, "log", "-p", "--all")


@pytest.mark.parametrize("slip", ["", ","])
def test_a_key_that_moves_and_is_accepted_stays_out_of_git(laptop, machine, slip):
    other = machine("other")
    other.write("config/settings.json", settings_with_key(slip))
    laptop.write("config/settings.json", {"dailyBudgetUsd": 5})
    other("data", "move", laptop.home.root)
    laptop("data", "accept", "config/settings.json")
    assert WRITTEN_KEY in laptop.read("config/settings.json")
    assert WRITTEN_KEY not in git(laptop.home.root, "log", "-p", "--all")


@pytest.mark.parametrize("slip", ["", ","])
def test_accepting_never_replaces_a_file_that_git_cannot_keep(laptop, machine, slip):
    other = machine("other")
    other.write("config/settings.json", {"controlProfile": "full_access"})
    laptop.write("config/settings.json", settings_with_key(slip))
    laptop("data", "merge", other.home.root)
    assert "nothing was replaced" in laptop("data", "accept", "config/settings.json", code=2).stderr
    assert WRITTEN_KEY in laptop.read("config/settings.json")
    assert WRITTEN_KEY not in git(laptop.home.root, "log", "-p", "--all")
