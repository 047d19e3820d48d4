import pytest

from tests.support import relay
from tests.support.machine import Machine


@pytest.fixture
def pair(home, workspace, model_server):
    driver = Machine(home, workspace)
    relay.set_up(driver, model_server)
    yield driver
    driver.close()
