import pytest

from cortexfs.config.first_use import prepare_home
from tests.threads.team import Team, git


@pytest.fixture
def team(cortexfs, model_server):
    prepare_home(cortexfs.home)
    return Team(cortexfs, model_server)


@pytest.fixture
def repository(workspace):
    (workspace / "app.txt").write_text("".join(f"line {number}\n" for number in range(20)))
    git(workspace, "init", "-q")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "Begin")
    return workspace
