import json
import subprocess

import pytest

from cortexfs.authoring.adoption import adopt
from cortexfs.backlog.projects import Project
from cortexfs.config.definitions import Hooks
from cortexfs.config.first_use import prepare_home
from cortexfs.config.library import Config
from cortexfs.errors import CortexError

DEFINITIONS = "config/thread-templates"
OLD_HOME = {
    f"{DEFINITIONS}/agents/main.json": {"name": "main", "profile": "plan", "directive": "file:mine.md"},
    f"{DEFINITIONS}/agents/explorer.json": {"name": "explorer", "description": "theirs"},
    f"{DEFINITIONS}/agents/torn.json": "{",
    f"{DEFINITIONS}/templates/job.json": {
        "agents": ["main"],
        "entryAgent": "main",
        "maxTotalSteps": 2,
        "hooks": {"onEnd": {"command": "node hooks/after.mjs"}},
    },
    "prompts/directives/mine.md": "Be kind.",
    "config/profiles.json": {
        "defaultProfile": "plan",
        "profiles": {
            "plan": {"model": "sonnet", "mode": "plan", "fallback": [{"model": "haiku", "mode": "api"}]},
            "gateway": {"model": "m", "extraEnv": {"GATEWAY_TOKEN": "not-a-real-token-123"}},
            "odd": {"backend": "elsewhere"},
        },
    },
    "config/.env": "TOKEN=not-a-real-token-456",
    "hooks/after.mjs": "",
    "data/threads.json": "{}",
    "context/projects/app/TASKS.yaml": "tasks:\n  # Keep this.\n"
    "  - id: '0012'\n    text: Go on\n    claimed-by: old\n"
    "  - id: ab12\n    text: Over\n    status: done\n",
}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_cortex_agent_home_is_taken_over_and_left_unchanged(home, tmp_path):
    for path, content in OLD_HOME.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content if isinstance(content, str) else json.dumps(content))
    prepare_home(home)
    (home.definitions / "agents" / "explorer.json").write_text('{"name": "explorer", "description": "ours"}')
    before = contents(tmp_path)

    report = adopt(home, tmp_path)

    assert contents(tmp_path) == before
    library = Config(home).current
    assert (library.agent("main").directive, library.agent("explorer").description) == ("Be kind.", "ours")
    assert library.template("job").hooks == Hooks()
    assert (library.profile().name, library.profile().fallback[0].model) == ("plan", "haiku")
    assert library.profile("gateway").extra_env
    project = Project(home, "app")
    assert [(task.id, task.paused, task.claimed_by) for task in project.read()] == [
        ("0012", True, None),
        ("ab12", False, None),
    ]
    assert "# Keep this." in project.tasks_file.read_text()
    for mention in (
        "torn.json:1",
        "explorer.json: this Home has its own",
        "config/.env",
        "for mode",
        '"odd" was not',
    ):
        assert mention in report.text
    history = subprocess.check_output(["git", "log", "-p"], cwd=home.root, text=True)
    assert "Be kind." in history
    assert "not-a-real-token" not in history
    assert adopt(home, tmp_path).taken == ()


def test_fallbacks_may_name_later_profiles(home, tmp_path):
    profiles = {
        "plan": {"fallback": ["spare", "odd"]},
        "spare": {"fallback": ["plan"]},
        "odd": {"backend": "?"},
    }
    (tmp_path / "config").mkdir()
    (tmp_path / "config/profiles.json").write_text(
        json.dumps({"defaultProfile": "plan", "profiles": profiles})
    )

    report = adopt(home, tmp_path)

    default = Config(home).current.profile()
    assert [profile.name for profile in (default, *default.fallback)] == ["plan", "spare"]
    assert '"plan": a fallback was left out' in report.text


def test_broken_profiles_stay_out_of_git(home, tmp_path):
    prepare_home(home)
    (home.config / "profiles.json").write_text('{"profiles": {"a": {"apiKey": "not-a-real-token-123"}}}')
    (tmp_path / "prompts").mkdir()

    adopt(home, tmp_path)

    assert "not-a-real-token" not in subprocess.check_output(["git", "log", "-p"], cwd=home.root, text=True)


def test_a_folder_that_is_no_such_home_is_refused(home, tmp_path):
    with pytest.raises(CortexError, match="is not a cortex-agent Home"):
        adopt(home, tmp_path)
    with pytest.raises(CortexError, match="overlap"):
        adopt(home, home.root)
