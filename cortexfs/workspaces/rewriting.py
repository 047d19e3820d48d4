"""Changing a workspace's files without destroying any: what is removed or replaced is set aside first."""

import errno
import os
import shutil
import stat
from collections.abc import Container
from pathlib import Path

from cortexfs.home.files import make_folder, sync_file, sync_folder
from cortexfs.workspaces.listing import parents_of, status_of
from cortexfs.workspaces.survey import Survey

_PROGRAM = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


class Rewriter:
    def __init__(self, folder: Path, aside: Path, survey: Survey) -> None:
        self._folder = folder
        self._aside = aside
        self._private = survey.private
        self._ignored = {name for name, _ in survey.ignored}

    def remove(self, name: str) -> None:
        _move(self._folder / name, self._place_for(name))
        _remove_empty_parents(self._folder, name, self._ignored)

    def bring_back(self, removed: str, name: str) -> None:
        """Give a file that `remove` has set aside a place in the workspace again."""
        self._make_way(name)
        if os.path.lexists(self._folder / name):
            _move(self._folder / name, self._place_for(name))
        _move(self._aside / removed, self._folder / name)
        _remove_empty_parents(self._aside.parent, f"{self._aside.name}/{removed}")

    def write(self, name: str, source: Path) -> None:
        """Whenever this stops, the file is whole: as it was, or like `source`."""
        self._make_way(name)
        path, replaced = self._folder / name, status_of(self._folder, name)
        if replaced:
            _copy(path, self._place_for(name))
        draft = path.with_name(f".{os.urandom(4).hex()}.tmp")
        try:
            if not source.is_symlink():
                source.chmod(self._mode(name, source.stat().st_mode, replaced))
            _copy(source, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _mode(self, name: str, usual: int, replaced: os.stat_result | None) -> int:
        """Open to nobody who is shut out now, or was before. Git only knows whether a file is a program."""
        mode = usual
        if replaced and stat.S_ISREG(replaced.st_mode):
            mode = replaced.st_mode
            if (mode ^ usual) & stat.S_IXUSR:
                mode = mode & ~_PROGRAM | usual & _PROGRAM & mode >> 2
        return mode & self._allowed(name) | stat.S_IRUSR

    def _allowed(self, name: str) -> int:
        return self._private.get(name, 0o777) & 0o777 | stat.S_IRWXU

    def _make_way(self, name: str) -> None:
        """Set aside a folder that has the file's place, or a file or link that has one of its folders'."""
        for parent in parents_of(name):
            status = status_of(self._folder, parent)
            if status and stat.S_ISDIR(status.st_mode):
                continue
            if status:
                _move(self._folder / parent, self._place_for(parent))
            (self._folder / parent).mkdir(self._allowed(parent))
        if (status := status_of(self._folder, name)) and stat.S_ISDIR(status.st_mode):
            _move(self._folder / name, self._place_for(name))

    def _place_for(self, name: str) -> Path:
        if not self._aside.exists():
            make_folder(self._aside)
            self._aside.chmod(stat.S_IRWXU)
        place = self._aside / name
        if not place.parent.is_dir():
            make_folder(place.parent)
        return place


def _move(source: Path, target: Path) -> None:
    """A folder joins the one that may be at `target` already."""
    is_folder = source.is_dir() and not source.is_symlink()
    if not (is_folder and target.exists()):
        try:
            source.rename(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        else:
            return
    if is_folder:
        make_folder(target)
        for inner in list(source.iterdir()):
            _move(inner, target / inner.name)
        source.rmdir()
    else:
        _copy(source, target)
        source.unlink()


def _copy(source: Path, target: Path) -> None:
    """The copy is on the disk when this returns, and was never open to more people than its source."""
    if source.is_symlink():
        target.symlink_to(source.readlink())
    else:
        with (
            source.open("rb") as reader,
            open(target, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as writer,
        ):
            shutil.copyfileobj(reader, writer)
            writer.flush()
            shutil.copystat(source, target)
            sync_file(writer.fileno())
    sync_folder(target.parent)


def _remove_empty_parents(top: Path, name: str, spared: Container[str] = ()) -> None:
    for parent in reversed(parents_of(name)):
        if f"{parent}/" in spared or any((top / parent).iterdir()):
            break
        (top / parent).rmdir()
