import pytest

from cortexfs.home.create import ensure_home
from cortexfs.workspaces.refs import Workspaces


@pytest.fixture
def workspaces(home):
    ensure_home(home, lambda home: None, lambda data: None)
    return Workspaces(home)
