import pytest

from cortexfs.config.defaults import copy_defaults
from cortexfs.home.create import ensure_home
from cortexfs.home.paths import Home
from tests.support.runtime import make_repository
from tests.threads.team import Team


@pytest.fixture
def team(cortexfs, model_server, workspace):
    ensure_home(cortexfs.home, copy_defaults)
    make_repository(workspace)
    return Team(cortexfs, model_server)


@pytest.fixture
def other(tmp_path):
    """A second Home, with no sessions."""
    home = Home(tmp_path / "other home")
    ensure_home(home, copy_defaults)
    return home
