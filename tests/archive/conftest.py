import shutil

import pytest

from cortexfs.home.paths import Home
from tests.support import relay
from tests.support.machine import Machine
from tests.support.programs import programs  # noqa: F401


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
