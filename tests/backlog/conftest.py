import json

import pytest
from click.testing import CliRunner

from cortexfs.backlog.projects import Project
from cortexfs.backlog.views import view
from cortexfs.cli.main import main
from cortexfs.config.first_use import prepare_home
from tests.support.programs import programs, seat  # noqa: F401


class Tasks:
    """The project `app`, through the command line. Only `run` needs a process of its own."""

    def __init__(self, cortexfs):
        self.cli = cortexfs
        self.folder = cortexfs.home.projects / "app"
        self.file = self.folder / "TASKS.yaml"

    def __call__(self, *args, code=0):
        if args[0] == "run":
            return self.cli("task", *args, code=code)
        return self.command("task", *args, code=code)

    def command(self, *args, code=0):
        result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *args):
        return json.loads(self(*args, "--format", "json").stdout)

    def add(self, text, *args, template="main"):
        given = ("--project", "app", "--text", text, "--done-when", "it works", "--template", template)
        return self.json("add", *given, *args)["id"]

    def write(self, text):
        self.cli.write("context/projects/app/TASKS.yaml", text)

    def all(self):
        """What `task list --all` shows. Safe in a model's thread, where commands would share one stdout."""
        project = Project(self.cli.home, "app")
        board = project.read()
        return {id: view(board, task) for id, task in (project.archived() | board.tasks).items()}

    def states(self):
        return {task["text"]: task["state"] for task in self.all().values()}

    def settings(self, **values):
        self.cli.write("config/settings.json", values)


@pytest.fixture(autouse=True)
def created_home(home):
    prepare_home(home)


@pytest.fixture
def tasks(cortexfs, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return Tasks(cortexfs)
