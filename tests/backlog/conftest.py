import pytest

from cortexfs.config.defaults import copy_defaults
from cortexfs.home.create import ensure_home
from tests.support.programs import programs, seat  # noqa: F401


class Tasks:
    """The project `app`, through the command line."""

    def __init__(self, cortexfs):
        self.cli = cortexfs
        self.folder = cortexfs.home.projects / "app"
        self.file = self.folder / "TASKS.yaml"

    def __call__(self, *args, **options):
        return self.cli("task", *args, **options)

    def add(self, text, *args, template="main"):
        given = ("--project", "app", "--text", text, "--done-when", "it works", "--template", template)
        return self.cli.json("task", "add", *given, *args)["id"]

    def write(self, text):
        self.cli.write("context/projects/app/TASKS.yaml", text)

    def all(self):
        return {task["id"]: task for task in self.cli.json("task", "list", "--all")}

    def states(self):
        return {task["text"]: task["state"] for task in self.all().values()}

    def settings(self, **values):
        self.cli.write("config/settings.json", values)


@pytest.fixture(autouse=True)
def created_home(home):
    ensure_home(home, copy_defaults)


@pytest.fixture
def tasks(cortexfs):
    return Tasks(cortexfs)
