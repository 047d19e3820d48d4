"""A session's workspace snapshots on their way out and in. They travel as Git's own loose objects."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.archive.rollout.manifest import MAX_ENTRY_BYTES, MAX_TOTAL_BYTES, SNAPSHOTS, RefusedError
from cortexfs.archive.snapshots import object_path
from cortexfs.home.git import Git, GitError
from cortexfs.home.paths import Home
from cortexfs.record.secrets import MASK, Secrets, StreamMasker
from cortexfs.record.tree import Tree
from cortexfs.threads import events as ev
from cortexfs.threads.state import Threads
from cortexfs.workspaces.store import create_store

OBJECT_ID = re.compile("[0-9a-f]{40}")
_HEADER = re.compile(rb"(blob|tree) ([0-9]{1,12})\0")
# Git streams a file above this size, where it would otherwise hold it in memory.
_STREAMING = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "core.bigFileThreshold",
    "GIT_CONFIG_VALUE_0": "8m",
}


def named_by(tree: Tree) -> list[str]:
    names: list[str | None] = []
    for event, _ in tree.scan(ev.FilesInherited, *Threads.EVENTS):
        match event:
            case ev.StepWriting() | ev.StepFinished() | ev.HookAgentFinished() | ev.ThreadEnded():
                names.append(event.snapshot)
            case ev.ThreadParked() | ev.FilesInherited():
                names.append(event.snapshot)
            case ev.ThreadCreated(inherited=ev.Inheritance(handover=handover)):
                names += (name for span in handover.spans for name in span)
    return [name for name in dict.fromkeys(names) if name is not None]


class Outgoing:
    """Each snapshot goes whole or not at all. One with a known secret in a file stays behind."""

    def __init__(self, home: Home, secrets: Secrets, names: list[str]) -> None:
        self.folder = home.snapshots / "objects"
        self.snapshots: list[str] = []
        self.objects: set[str] = set()
        self.gaps: list[str] = []
        self._git = Git(home.snapshots, {"GIT_DIR": str(home.snapshots)})
        self._secrets = secrets
        self._faults: dict[str, str | None] = {}
        if names and self._take(names):
            faults = {name: self._take([name]) for name in names}
            self.gaps = [f"The snapshot {name} is left out: {why}" for name, why in faults.items() if why]

    def _take(self, names: list[str]) -> str | None:
        """Add the snapshots, or say why not."""
        listing = ("rev-list", "--objects", "--no-object-names", "--stdin")
        try:
            objects = self._git(*listing, stdin="\n".join(names).encode()).split()
        except GitError:
            return "the Home no longer has all of it"
        for name in objects:
            if name not in self._faults:
                self._faults[name] = self._examine(self.folder / object_path(name))
            if self._faults[name]:
                return self._faults[name]
        self.snapshots += names
        self.objects.update(objects)
        return None

    def _examine(self, path: Path) -> str | None:
        masker, mask = StreamMasker(self._secrets), MASK.encode()
        try:
            # The mask's own text is taken out, so that any mask which shows is a secret's.
            if any(mask in masker.feed(block.replace(mask, b"-")) for block in _inflated(path)):
                return "one of its files holds a secret"
        except (FileNotFoundError, zlib.error):
            return "one of its files cannot be read"
        return None


def _inflated(path: Path) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    with path.open("rb") as file:
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(copying.BLOCK)
            if block := inflater.decompress(packed, copying.BLOCK):
                yield block
            elif not packed:
                raise zlib.error("the object is cut short")


def validate(staging: Path, names: list[str]) -> None:
    """Have Git check the objects that arrived, apart from the Home's own, and that each snapshot is whole."""
    objects = staging / SNAPSHOTS
    kinds = _kinds(objects)
    if odd := [name for name in names if kinds.get(name) != b"tree"]:
        raise RefusedError(f"the snapshot {odd[0][:40]!r} is not a Git tree in the archive")
    if not kinds:
        return
    repository = staging / "quarantine"
    repository.mkdir()
    Git(repository)("init", "-q", "--bare", "--object-format=sha1")
    git = Git(repository, {"GIT_DIR": str(repository), "GIT_OBJECT_DIRECTORY": str(objects)} | _STREAMING)
    try:
        git("fsck", "--strict", "--no-dangling", "--no-progress")
        git("rev-list", "--objects", "--quiet", "--stdin", stdin="\n".join(names).encode())
    except GitError as error:
        cause = str(error).partition(f"{repository}: ")[2].replace(f"{staging}/", "")
        raise RefusedError(f"Git does not accept the snapshots ({cause[:300]})") from error


def _kinds(objects: Path) -> dict[str, bytes]:
    kinds, total = {}, 0
    for path in objects.glob("*/*"):
        name = path.parent.name + path.name
        try:
            with path.open("rb") as file:
                header = _HEADER.match(zlib.decompressobj().decompress(file.read(4096), 32))
        except zlib.error:
            header = None
        if header is None:
            raise RefusedError(f"the snapshot object {name} is neither a file nor a Git tree")
        kinds[name], total = header[1], total + int(header[2])
        if total > MAX_TOTAL_BYTES or (header[1] == b"tree" and int(header[2]) > MAX_ENTRY_BYTES):
            raise RefusedError(f"the snapshot object {name} unpacks to more than the limits allow")
    return kinds


def retain(staging: Path, home: Home) -> None:
    """Move the objects into the Home's store. One that it has already is left as it is."""
    arrived = list((staging / SNAPSHOTS).glob("*/*"))
    if arrived:
        create_store(home)
    for path in arrived:
        target = home.snapshots / "objects" / path.parent.name / path.name
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            path.rename(target)
