"""Every test runs in an emptied environment, with a scratch `HOME` and a scratch Home."""

import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cortexfs.home.paths import Home

pytest_plugins = ["tests.support.cli", "tests.support.model_server"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell has its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def empty_environment(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("user")
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), SYSTEM_PATH]))
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("CORTEX_HOME", str(scratch / "cortex"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    # A long run asks the system not to sleep. No test may reach the real system bus.
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={scratch}/no-bus")


SYSTEM_PATH = os.pathsep.join(["/usr/local/bin", "/opt/homebrew/bin", "/usr/bin", "/bin"])


@pytest.fixture
def home(empty_environment):
    """The scratch Home. It does not exist until something creates it."""
    return Home.locate()


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder
