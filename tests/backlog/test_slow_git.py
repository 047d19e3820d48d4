"""Git runs in a session of its own, so it outlasts a first Ctrl-C and a kill."""

import os
import signal

import psutil
import pytest

from tests.backlog.crew import by_job, worker
from tests.support.cli import wait_until
from tests.support.repositories import commit, git, repository


class HeldCheckout:
    """The first checkout in the repository stays in a filter until it is released."""

    def __init__(self, workspace, folder):
        self._pid, self._released = folder / "pid", folder / "released"
        commit(repository(workspace), {".gitattributes": "*.held filter=held\n", "x.held": "x\n"})
        hold = f"echo $PPID > '{self._pid}'; until test -e '{self._released}'; do sleep 0.05; done"
        git(workspace, "config", "filter.held.smudge", f"test -e '{self._pid}' || {{ {hold}; }}; cat")

    def wait(self):
        pid = int(wait_until(lambda: self._pid.exists() and self._pid.read_text()))
        self._leader = os.getsid(pid)

    def release(self):
        self._released.touch()

    def is_over(self):
        try:
            return psutil.Process(self._leader).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


@pytest.fixture
def held(tasks, cortexfs, model_server, workspace, tmp_path):
    cortexfs.use_profile(model_server.profile())
    checkout = HeldCheckout(workspace, tmp_path)
    tasks.add("job:a")
    yield checkout
    checkout.release()


@pytest.mark.parametrize(
    "command", [("task", "run"), ("serve", "--port", "0"), ("thread", "run", "main", "hi", "--worktree")]
)
def test_a_second_ctrl_c_ends_a_git_that_hangs(held, cortexfs, command):
    process = cortexfs.start(*command)
    held.wait()
    process.send_signal(signal.SIGINT)
    assert any("Press Ctrl-C again" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    wait_until(held.is_over)


def test_a_checkout_that_outlives_a_kill_leaves_the_next_one_alone(held, tasks, cortexfs, model_server):
    def let_the_orphan_end(request):
        held.release()
        wait_until(held.is_over)
        return worker(request)

    model_server.respond(by_job(a=let_the_orphan_end))
    process = cortexfs.start("task", "run")
    held.wait()
    process.kill()
    process.wait()
    tasks("run")
    assert "+a" in tasks("diff").stdout
