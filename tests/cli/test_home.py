"""`init`, `doctor` and `demo`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import Call


def faults(cortexfs, *options, code):
    findings = cortexfs.json("doctor", *options, code=code)["findings"]
    return "\n".join(each["text"] for each in findings if each["level"] != "ok")


def test_init_creates_the_home_once_and_finds_a_key_later(cortexfs, tmp_path):
    chosen = tmp_path / "a home"
    assert cortexfs.json("--home", chosen, "init")["created"]
    assert not cortexfs.home.root.exists()
    again = cortexfs.json("init", "--home", chosen, env={"ANTHROPIC_API_KEY": "not-a-real-key"})
    assert not again["created"]
    assert again["defaultProfile"]


@pytest.mark.parametrize("slip", ["", ","])
def test_the_first_commit_leaves_out_a_key_that_was_in_the_folder(cortexfs, tmp_path, slip):
    key, folder = "sk-abcdef1234567890xyzq", tmp_path / "copied by hand"
    (folder / "config").mkdir(parents=True)
    profiles = {"a": {"backend": "claude", "extraEnv": {"ANTHROPIC_AUTH_TOKEN": key}}}
    (folder / "config/profiles.json").write_text(f'{{"profiles": {json.dumps(profiles)}{slip}}}')
    (folder / "config/settings.json").write_text("{}")

    assert "profiles.json holds a secret" in cortexfs("--home", folder, "init", code=None).stderr

    log = subprocess.check_output(["git", "-C", folder, "log", "-p"], text=True)
    assert key not in log
    assert "+++ b/config/settings.json" in log


def test_init_takes_over_another_home_and_never_writes_to_it(cortexfs, model_server, tmp_path):
    old = tmp_path / "old home"
    (old / "config").mkdir(parents=True)
    template = {"agents": ["mine"], "entryAgent": "mine", "maxTotalSteps": 1}
    template["hooks"] = {"onStart": {"command": "touch hooked"}}
    files = {
        "profiles.json": {"defaultProfile": "old", "profiles": {"old": model_server.profile()}},
        "thread-templates.json": {
            "agents": {"mine": {"name": "mine", "directive": "Be brief."}},
            "templates": {"job": template},
        },
    }
    for name, content in files.items():
        (old / "config" / name).write_text(json.dumps(content))
    assert "overlap" in cortexfs("init", "--from", old, "--home", old, code=2).stderr
    outcome = cortexfs.json("init", "--from", old)
    assert (outcome["created"], outcome["defaultProfile"]) == (True, "old")
    assert "config/thread-templates/templates/job.json" in outcome["adoption"]["taken"]
    assert sorted(path.name for path in old.rglob("*")) == ["config", *files]
    model_server.script("Done.")
    cortexfs("thread", "run", "job", "do it")
    assert "Be brief." in model_server.requests[0].text
    assert not (cortexfs.home.root / "hooked").exists()


def test_doctor_names_each_fault_and_calls_no_model(cortexfs, model):
    cortexfs("doctor")
    cortexfs.use_profile(model.profile(apiKeyEnv="MISSING_KEY"))
    cortexfs.define("agents", "broken", {"directive": "file:gone.md"})
    said = faults(cortexfs, code=1)
    assert "MISSING_KEY" in said
    assert "broken.json" in said
    assert model.requests == []


def test_doctor_repairs_views_and_only_names_damage(cortexfs, model, home):
    model.respond("Hello.")
    folder = home.sessions / cortexfs.events("send", "hi")[-1]["sessionId"]
    (folder / "transcript.md").unlink()
    assert "--repair" in faults(cortexfs, code=0)
    assert faults(cortexfs, "--repair", code=0) == ""
    damaged = (folder / "journal.jsonl").read_bytes().replace(b"Hello.", b"Hallo.", 1)
    (folder / "journal.jsonl").write_bytes(damaged)
    assert "journal.jsonl: line" in faults(cortexfs, "--repair", code=1)
    assert (folder / "journal.jsonl").read_bytes() == damaged


def test_doctor_runs_the_tests_in_a_fresh_worktree(cortexfs, model, repository, home):
    (repository / ".env").write_text("untracked")
    project = {"test": "cat a.txt .env"}
    cortexfs.write("config/settings.json", {"workspaces": {str(repository): project}})
    assert ".env" in faults(cortexfs, "--test", code=1)
    cortexfs.write("config/settings.json", {"workspaces": {str(repository): project | {"copy": [".env"]}}})
    cortexfs("doctor", "--test")
    assert not list(home.worktrees.rglob("a.txt"))


def test_the_demo_repairs_its_project_in_a_scratch_home(cortexfs, tmp_path):
    done = cortexfs("demo", env={"TMPDIR": str(tmp_path)})
    assert "scripted" in done.stderr
    assert done.stderr.count("Not approved") == 1
    assert "failed" not in done.stderr.partition("Step 1")[2]
    assert "+    return [share + 1] * rest" in done.stdout
    (project,) = tmp_path.glob("cortexfs-demo-*/project")
    assert (
        "Ran 3 tests"
        in subprocess.run(
            [sys.executable, "-m", "unittest"], cwd=project, check=True, capture_output=True, text=True
        ).stderr
    )
    assert not cortexfs.home.root.exists()


def test_the_demo_needs_no_sandbox(cortexfs, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("git", "sh", "bash"):
        (programs / name).symlink_to(shutil.which(name))
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent)])
    events = cortexfs.events("demo", env={"TMPDIR": str(tmp_path), "PATH": path})
    ran = [event["text"] for event in events if event["type"] == "tool_finished" and event["name"] == "Bash"]
    assert "Ran 3 tests" in ran[-1]


def test_the_demo_can_use_a_profile_of_the_users(cortexfs, model, tmp_path):
    model.script(Call("Read", {"file_path": "bill.py"}), "Made.", "[APPROVED]")
    done = cortexfs("demo", "--profile", "test", env={"TMPDIR": str(tmp_path)})
    assert "scripted" not in done.stderr
    assert "def split" in model.requests[1].tool_results[0]
