import pytest

from cortexfs.config.first_use import prepare_home
from cortexfs.home.paths import Home
from tests.support.runtime import make_repository
from tests.threads.team import Team


@pytest.fixture
def team(cortexfs, model_server, workspace):
    prepare_home(cortexfs.home)
    make_repository(workspace)
    return Team(cortexfs, model_server)


@pytest.fixture
def other(tmp_path):
    """A second Home, with no sessions."""
    home = Home(tmp_path / "other home")
    prepare_home(home)
    return home
