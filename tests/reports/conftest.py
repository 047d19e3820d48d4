import pytest

from tests.support import relay


@pytest.fixture
def pair(cortexfs, model_server):
    relay.set_up(cortexfs, model_server)
    return cortexfs
