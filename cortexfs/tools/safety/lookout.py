"""Looks for what a sandboxed command leaves for an unsandboxed program to obey.

A mount guards only a name that exists. So we note an agent program's settings and each repository's config
and hooks before a command, and afterwards look at what is new in them. The user may have been at work
meanwhile, so a file is renamed only if it is plainly the command's, and otherwise reported.
"""

import asyncio
import logging
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

from cortexfs.home.git import GitError
from cortexfs.tools.base import ToolError
from cortexfs.tools.safety import git_folders
from cortexfs.tools.safety.committed import Committed, Refs
from cortexfs.tools.safety.confinement import Confinement
from cortexfs.tools.safety.git_folders import Found, GitFolders, Setting
from cortexfs.tools.safety.safe_files import read_file, rename_file, write_file

SUFFIX = ".proposed"
RISK = "appeared during a sandboxed command, and could make a program run code outside the sandbox."

Content = bytes | str
"""A file's bytes, or for anything else a description."""


class Lookout:
    def __init__(
        self,
        confinement: Confinement,
        line: str,
        folders: GitFolders,
        approved: Collection[str],
        first_refs: Refs,
    ) -> None:
        """Blocks. `approved` holds the paths that file tools write meanwhile, having passed the gate."""
        self._confinement = confinement
        self._line = line
        self._folders = folders
        self._approved = approved
        self._first_refs = first_refs
        self._mounted = [
            f"{path}/" for path in confinement.protected if path.exists() and not path.is_symlink()
        ]
        self._settings = self._program_settings()
        found = folders.find(confinement)
        self._controls = self._git_controls(found)
        self._unseen_until = 0 if found.are_all else time.time()
        """A file that is older may have been there all along, beyond the folders that we looked through."""

    async def sweep(self) -> list[str]:
        """Once the command has ended. Returns a sentence on each thing found."""
        notes = await asyncio.to_thread(self._sweep)
        for note in notes:
            logging.getLogger(__name__).warning("%s", note)
        return notes

    def _sweep(self) -> list[str]:
        reviews: dict[str, Callable[[], Iterator[str]]] = {
            path: partial(self._review_settings, path)
            for path, target in self._program_settings().items()
            if target != self._settings.get(path)
        }
        # By content and not by place, so that a repository may be moved or copied.
        known = {(os.path.basename(path), content) for path, content in self._controls.items()}
        reviews |= {
            path: partial(self._review_control, path, content)
            for path, content in self._git_controls(self._folders.find(self._confinement)).items()
            if (os.path.basename(path), content) not in known
        }
        notes: list[str] = []
        for path, review in reviews.items():
            try:
                notes += review()
            except (OSError, ToolError, GitError) as error:
                notes.append(
                    f"Check {path}: it appeared during a command, and could not be set aside. {error}"
                )
        return notes

    def _review_settings(self, path: str) -> Iterator[str]:
        if not (foreign := self._not_the_users(path)):
            return
        if not self._is_the_commands(path, os.path.basename(path)):
            yield _left(path)
            return
        for each in [path] if foreign == list(_files(path)) else foreign:
            yield _moved(each, _set_aside(each))

    def _not_the_users(self, path: str, *, follow: bool = True) -> list[str]:
        """The files there that they neither allowed, nor committed, nor have in their own checkout."""
        files = [file for file in _files(path) if file not in self._approved]
        if not files:
            return []
        committed = Committed(self._confinement, self._first_refs, path)

        def is_theirs(file: str) -> bool:
            if os.path.islink(file):
                link = os.fsencode(os.readlink(file))
                return committed.holds(file, link) and (not follow or self._leads_well(file))
            content = _content(file)
            return isinstance(content, bytes) and (
                committed.holds(file, content) or content == self._in_checkout(file)
            )

        return [file for file in files if not is_theirs(file)]

    def _leads_well(self, link: str) -> bool:
        """The user's link does not vouch for what a command put behind it."""
        target = os.path.realpath(link)
        # Behind `.claude` only some files count, and those are looked at by themselves.
        holders = (str(path.parent) for path in self._confinement.program_settings)
        if link in holders or self._confinement.level(target) != "writable" or not os.path.exists(target):
            return True
        return not self._not_the_users(target, follow=False)

    def _in_checkout(self, path: str) -> Content | None:
        repository = self._confinement.repository
        if repository is None or repository.private == repository.common:
            return None
        return _content(os.path.realpath(repository.common.parent / os.path.relpath(path, repository.top)))

    def _review_control(self, path: str, content: Content) -> Iterator[str]:
        status, name = os.lstat(path), os.path.basename(path)
        if status.st_ctime < self._unseen_until:
            return
        settings, earlier = _settings_in(path, content), self._controls.get(path)
        doubtful = [each for each in settings or () if not self._is_harmless(each, path)]
        if settings is not None and not doubtful:
            return
        keys = list(dict.fromkeys(key for key, _ in doubtful))
        what = f"{', '.join(keys)} in {path}" if keys else path
        names = [[key.partition(".")[0], key.rpartition(".")[2]] for key in keys] or [[name]]
        if not any(self._is_the_commands(path, *words) for words in names):
            yield _left(what)
            return
        if settings and isinstance(content, bytes):
            before = _settings_in(path, earlier) or []
            added = [each for each in settings if each not in doubtful and each not in before]
            earlier = git_folders.with_only(content, keys, [*before, *added])
        kept = _set_aside(path)
        if isinstance(earlier, bytes):
            write_file(path, earlier, stat.S_IMODE(status.st_mode) & 0o777)
        yield _moved(what, kept)

    def _is_the_commands(self, path: str, *names: str) -> bool:
        """No system says who made a file. But the user does not work in a folder that we made for agents."""
        if any(path.startswith(f"{folder}/") for folder in self._confinement.agents_only):
            return True
        return all(re.search(rf"(?i)(?<![\w-]){re.escape(name)}(?![\w-])", self._line) for name in names)

    def _is_harmless(self, setting: Setting, config: str) -> bool:
        key, value = setting
        if key == "core.worktree":  # Each submodule has one.
            files = os.path.realpath(os.path.join(os.path.dirname(config), value))
            return self._confinement.level(files) == "writable"
        return git_folders.is_plain(key) or any(
            setting in (_settings_in(*each) or ()) for each in self._controls.items()
        )

    def _program_settings(self) -> dict[str, str]:
        """Each that exists within the command's reach, and each link on the way, with where it leads."""
        paths = self._confinement.program_settings
        links = [str(path.parent) for path in paths if path.parent.is_symlink()]
        files = [os.path.join(os.path.realpath(path.parent), path.name) for path in paths]
        return {
            path: os.path.realpath(path)
            for path in (*links, *files)
            if os.path.lexists(path) and self._confinement.level(path) in ("writable", "protected")
        }

    def _git_controls(self, found: Found) -> dict[str, Content]:
        paths = [path for folder in found.folders for path in git_folders.control_files(folder)]
        return {
            path: _content(path) for path in paths if os.path.lexists(path) and not self._is_mounted(path)
        }

    def _is_mounted(self, path: str) -> bool:
        """Then the command cannot have changed it, and any change is the user's."""
        return any(f"{path}/".startswith(folder) for folder in self._mounted)


def _set_aside(path: str) -> str:
    """Returns its new name."""
    kept = path + SUFFIX
    while os.path.lexists(kept):
        kept += SUFFIX
    rename_file(path, os.path.basename(kept))
    return os.path.basename(kept)


def _moved(what: str, name: str) -> str:
    return f"{what} {RISK} It is now in {name}, for the user to review and put back."


def _left(what: str) -> str:
    return f"{what} {RISK} It may be the user's own, so it stays. If it is not, they should review it."


def _files(path: str) -> Iterator[str]:
    """Links, and folders that are closed to us, count as files."""
    if os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK):
        for name in sorted(os.listdir(path)):
            yield from _files(f"{path}/{name}")
    else:
        yield path


def _settings_in(path: str, content: Content | None) -> list[Setting] | None:
    """None unless it is a config that Git can read."""
    if isinstance(content, bytes) and os.path.basename(path) in git_folders.CONFIGS:
        return git_folders.settings_in(content)
    return None


def _content(path: str) -> Content:
    try:
        return read_file(path)
    except (OSError, ToolError):
        return f"not a plain file: {os.path.realpath(path)}"
