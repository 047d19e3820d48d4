"""Who owns a Home. The kernel lock decides; `owner.json` only describes its holder."""

import fcntl
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from cortexfs.errors import ConflictError
from cortexfs.home.files import replace_file
from cortexfs.home.model import Shape, to_json
from cortexfs.home.paths import Home

OwnerKind = Literal["server", "command"]

# `read_owner` holds the lock for an instant, which must not look like an owner.
PROBE_SECONDS = 0.25
SHORT_LOCK_SECONDS = 60
POLL_SECONDS = 0.005


class Owner(Shape, frozen=True):
    pid: int
    kind: OwnerKind
    identity: str
    started_at: str
    url: str | None = None
    token: str | None = None


class HomeBusyError(ConflictError):
    def __init__(self, home: Home, owner: Owner | None) -> None:
        holder = f"process {owner.pid}" if owner else "another process"
        if owner and owner.kind == "server":
            advice = "It is a server; `cortexfs stop` ends it."
        else:
            advice = "Wait for it to end, or start `cortexfs serve` to run several things at once."
        super().__init__(f"The Home {home.root} is in use by {holder}. {advice}")
        self.owner = owner


class HomeLock:
    """Held from `acquire` until `release` or the end of the process, however it ends."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._held = ExitStack()
        self._owner: Owner | None = None

    def acquire(self, kind: OwnerKind) -> None:
        if not _take(self._home.run / "lock", PROBE_SECONDS, self._held):
            raise HomeBusyError(self._home, read_owner(self._home))
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self._describe(Owner(os.getpid(), kind, identity(self._home), started))

    def publish(self, url: str, token: str) -> None:
        assert self._owner, "only the holder of the lock has an address to publish"
        self._describe(msgspec.structs.replace(self._owner, url=url, token=token))

    def release(self) -> None:
        if self._owner:
            _owner_file(self._home).unlink(missing_ok=True)
            self._owner = None
        self._held.close()

    def _describe(self, owner: Owner) -> None:
        self._owner = owner
        replace_file(_owner_file(self._home), to_json(owner, indent=2), durable=False, mode=0o600)


def read_owner(home: Home) -> Owner | None:
    """The live owner. Files left by a crash, or copied along with the Home, describe nobody."""
    if not is_locked(home):
        return None
    try:
        owner = msgspec.json.decode(_owner_file(home).read_bytes(), type=Owner)
    except (FileNotFoundError, msgspec.DecodeError):
        return None  # The holder has yet to describe itself.
    return owner if owner.identity == identity(home) else None


def is_locked(home: Home) -> bool:
    # A shared lock, which filelock lacks, keeps two readers from taking each other for the owner.
    try:
        with (home.run / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    return False


@contextmanager
def short_lock(home: Home, name: str) -> Iterator[None]:
    """Keep other processes and threads out of one brief job. It does not need the Home's owner."""
    path = home.run / f"{name}.lock"
    with ExitStack() as held:
        if not _take(path, SHORT_LOCK_SECONDS, held):
            raise ConflictError(
                f"Another process has held {path} for {SHORT_LOCK_SECONDS} s. Try again later."
            )
        yield


def _take(path: Path, seconds: float, held: ExitStack) -> bool:
    from filelock import FileLock, Timeout

    path.parent.mkdir(mode=0o700, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=seconds, poll_interval=POLL_SECONDS)
    except Timeout:
        return False
    held.callback(lock.release)
    return True


def identity(home: Home) -> str:
    """Names this Home on this machine. A copy, or the same folder elsewhere, has another name."""
    return hashlib.sha256(_machine() + b"\0" + os.fsencode(home.root)).hexdigest()[:16]


def _machine() -> bytes:
    if sys.platform == "darwin":
        # A Mac's host name changes with the network that it is on.
        import ctypes

        hardware = ctypes.create_string_buffer(16)
        if ctypes.CDLL(None).gethostuuid(hardware, (ctypes.c_long * 2)(1, 0)) == 0:
            return hardware.raw
    known = Path("/etc/machine-id")
    return (known.read_bytes().strip() if known.is_file() else b"") or os.uname().nodename.encode()


def _owner_file(home: Home) -> Path:
    return home.run / "owner.json"
