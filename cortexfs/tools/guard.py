"""Runs one command and leaves none of its descendants behind: `python guard.py FD COMMAND…`.

FD is a pipe whose other end the owner holds. It closes when the owner wants the command stopped, and also
when the owner is killed. On Linux the guard adopts orphans, so `setsid` and double forks do not hide a
process from it. Elsewhere it can only signal the command's process group.

This file starts once per child, so it imports as little as it can.
"""

import os
import select
import signal
import sys
import time

GRACE_SECONDS = 1.0
PR_SET_CHILD_SUBREAPER = 36
LINUX = sys.platform == "linux"


def descendants(*, running: bool = False) -> list[int]:
    children: dict[int, list[int]] = {}
    ended = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                state, parent = stat.read().rpartition(b")")[2].split()[:2]
        except (OSError, ValueError):
            continue  # It ended while we looked.
        children.setdefault(int(parent), []).append(int(name))
        if running and state == b"Z":
            ended.add(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return [pid for pid in found if pid not in ended]


def is_sandbox(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/comm", "rb") as name:
            return name.read() == b"bwrap\n"
    except OSError:
        return False  # It is another user's, on a system that hides those.


def signal_all(leader: int, number: int) -> bool:
    """Returns whether anything could be signalled."""
    reached = False
    for pid in descendants() if LINUX else [-leader]:
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            continue  # Gone already, or another user's, as under sudo.
        reached = True
    return reached


def reap(codes: dict[int, int], leader: int) -> bool:
    """Collect the children that have ended. Returns whether any is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        if pid == leader:
            codes[pid] = os.waitstatus_to_exitcode(status)


def sweep(codes: dict[int, int], leader: int) -> None:
    if LINUX and not reap(codes, leader):
        return
    # When bubblewrap ends, all within it is killed at once. It is held, so that they can clear up first.
    if held := LINUX and leader not in codes and is_sandbox(leader):
        os.kill(leader, signal.SIGSTOP)
        os.waitid(os.P_PID, leader, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    signal_all(leader, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while reap(codes, leader) and time.monotonic() < deadline:
        if held and descendants(running=True) == [leader]:
            os.kill(leader, signal.SIGCONT)
        time.sleep(0.005)
    while signal_all(leader, signal.SIGKILL):
        time.sleep(0.005)
        reap(codes, leader)


def main(lifeline: int, command: list[str]) -> int:
    os.set_inheritable(lifeline, False)
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        leader = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=ignored_by_python)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 126
    # Let go of the streams, so that they close when the command closes them.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    codes: dict[int, int] = {}
    while leader not in codes:
        ready = select.select([lifeline, signals], [], [])[0]
        if lifeline in ready or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            break
        reap(codes, leader)
    sweep(codes, leader)
    code = codes.get(leader, -signal.SIGKILL)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    # The descriptor moves to a low number, since `select` takes none above 1023.
    given = int(sys.argv[1])
    low = os.dup(given)
    os.close(given)
    sys.exit(main(low, sys.argv[2:]))
