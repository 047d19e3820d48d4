import os
import shutil
import subprocess
import sys

import pytest

from cortexfs.home.lock import HomeBusyError, HomeLock, identity, read_owner
from cortexfs.home.paths import Home

HOLDER = """
from cortexfs.home.lock import HomeLock
from cortexfs.home.paths import Home
lock = HomeLock(Home.locate())
lock.acquire("command")
lock.publish("http://127.0.0.1:1", "token")
print(flush=True)
input()
"""


@pytest.fixture
def holder(home):
    home.root.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as it:
        it.stdout.readline()
        yield it
        it.kill()


def test_the_holder_is_named_until_it_is_killed(home, holder):
    assert (read_owner(home).pid, read_owner(home).token) == (holder.pid, "token")
    assert (home.run / "owner.json").stat().st_mode & 0o777 == 0o600
    with pytest.raises(HomeBusyError, match=f"process {holder.pid}.*cortexfs serve"):
        HomeLock(home).acquire("command")
    holder.kill()
    holder.wait()
    assert read_owner(home) is None


def test_a_copy_of_a_busy_home_is_free_and_has_its_own_identity(home, holder, tmp_path):
    copy = Home(shutil.copytree(home.root, tmp_path / "a copy"))
    assert read_owner(copy) is None
    lock = HomeLock(copy)
    lock.acquire("server")
    assert (read_owner(copy).pid, read_owner(copy).token) == (os.getpid(), None)
    lock.release()
    assert read_owner(copy) is None
    assert identity(copy) != identity(home)
