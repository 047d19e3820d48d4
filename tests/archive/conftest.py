import shutil

import pytest

from cortexfs.home.paths import Home
from tests.support import relay
from tests.support.cli import Cortexfs


class Machine(Cortexfs):
    """Drives a Home of its own."""

    def start(self, *args, env=None, **options):
        return super().start(*args, env={"CORTEX_HOME": str(self.home.root), **(env or {})}, **options)

    def merge(self, other, *options):
        """The actions of a merge, by path."""
        source = other.home.root if isinstance(other, Machine) else other
        return {
            each["path"]: each["action"] for each in self.json("data", "merge", source, *options)["changes"]
        }

    def read(self, path):
        return (self.home.root / path).read_text()

    def files(self):
        paths = (path for path in self.home.root.rglob("*") if path.is_file())
        named = ((str(path.relative_to(self.home.root)), path) for path in paths)
        return {name: path.read_bytes() for name, path in named if not name.startswith("run/")}


@pytest.fixture
def machine(tmp_path, workspace):
    """Makes a driver for a new Home, or for a raw copy of another."""
    made = []

    def make(name, copy_of=None):
        made.append(Machine(Home(tmp_path / name), workspace))
        if copy_of:
            shutil.copytree(copy_of.home.root, made[-1].home.root, symlinks=True)
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def laptop(machine, model_server):
    driver = machine("laptop")
    relay.set_up(driver, model_server)
    return driver
