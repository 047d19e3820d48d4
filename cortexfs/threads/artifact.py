"""The file that a thread's agents share, and its versions in the record."""

import os
import stat
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.home.files import make_folder, replace_file, sync_file, sync_names
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.record.kept import keep, recall
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.threads.events import TaskRef
from cortexfs.threads.task_folder import manager_folder

NAME = "artifact.md"
MAX_BYTES = 16 << 20
_CACHED_VERSIONS = 16


class ArtifactVersion(Model, frozen=True):
    text: str
    base: str | None = None
    """The version that `text` was appended to, so that the record grows only by what is new."""


class Versions:
    """The texts of a tree's artifact versions. An empty artifact is the version None."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._texts: dict[str, str] = {}

    def text(self, version: str | None) -> str:
        if version is None:
            return ""
        pieces = []
        link: str | None = version
        while link is not None and link not in self._texts:
            kept = recall(self._tree, link, ArtifactVersion)
            pieces.append(kept.text)
            link = kept.base
        if pieces:
            self._remember(version, (self._texts[link] if link else "") + "".join(reversed(pieces)))
        return self._texts[version]

    def record(self, tree: LiveTree, text: str, latest: str | None) -> str | None:
        """The version that holds this text: `latest` itself if nothing has changed."""
        old = self.text(latest)
        if text == old:
            return latest
        if not text:
            return None
        kept = ArtifactVersion(text[len(old) :], latest) if text.startswith(old) else ArtifactVersion(text)
        version = keep(tree, kept)
        self._remember(version, text)
        return version

    def _remember(self, version: str, text: str) -> None:
        self._texts[version] = text
        if len(self._texts) > _CACHED_VERSIONS:
            del self._texts[next(iter(self._texts))]


def artifact_path(home: Home, thread: str, task: TaskRef | None = None) -> str:
    """Relative to the Home. A manager's is addressed by its task, so it outlives the thread."""
    folder = (
        manager_folder(home, task.project, task.id) if task and task.manager else home.thread_folders / thread
    )
    return (folder / NAME).relative_to(home.root).as_posix()


def branch_artifact(home: Home, thread: str, step: int, agent: str) -> Path:
    """A parallel step's copy. Its folder is granted to that step, so it must not lead anywhere else."""
    folder = home.thread_folders / thread / f"step-{step}-{agent}"
    if folder.is_symlink():
        raise CortexError(f"{folder} is a link, where a branch's folder belongs. Remove it, then resume.")
    return folder / NAME


def read_artifact(path: Path) -> str:
    """Agents can put anything at this path, so only a plain file of a bounded size is read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise CortexError(f"The artifact {path} cannot be read as a plain file: {error.strerror}.") from error
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise CortexError(
                f"The artifact {path} must be a plain file of at most 16 MiB. Mend it, then resume."
            )
        return os.read(fd, status.st_size).decode("utf-8-sig", errors="replace") if status.st_size else ""
    finally:
        os.close(fd)


def sync_artifact(home: Home, path: Path) -> None:
    """Agents do not sync. Without this, a power cut would leave the file behind its recorded version."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            sync_file(fd)
        finally:
            os.close(fd)
        sync_names(path, home.root)
    except OSError as error:
        raise CortexError(f"The artifact {path} cannot be written: {error.strerror}.") from error


def write_artifact(path: Path, text: str) -> None:
    try:
        if text:
            make_folder(path.parent)
            replace_file(path, text.encode())
        else:
            # A missing artifact reads as empty, so this one need not survive a power cut.
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, b"", durable=False)
    except OSError as error:
        raise CortexError(f"The artifact {path} cannot be written: {error.strerror}.") from error


def joined(text: str, additions: list[str]) -> str:
    """The shared artifact with each branch's additions after it. Joining twice changes nothing."""
    tail = "".join(f"\n{added.strip()}\n" for added in additions if added.strip())
    return text if text.endswith(tail) else text + tail
