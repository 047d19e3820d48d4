"""Sets aside what a sandboxed command leaves for an unsandboxed program to obey.

A mount guards only a name that exists. So we note an agent program's settings and each repository's config
and hooks before a command, and afterwards rename what is new in them. Nothing is deleted.
"""

import asyncio
import filecmp
import logging
import os
import time
from collections.abc import Collection

from cortexfs.home.git import GitError
from cortexfs.tools.base import ToolError
from cortexfs.tools.safety import git_folders
from cortexfs.tools.safety.confinement import Confinement
from cortexfs.tools.safety.git_folders import Found, GitFolders, Setting
from cortexfs.tools.safety.safe_files import read_file, rename_file, write_file

SUFFIX = ".proposed"

Content = bytes | str
"""A file's bytes, or for anything else a description."""


class Lookout:
    def __init__(self, confinement: Confinement, folders: GitFolders, approved: Collection[str]) -> None:
        """Blocks. `approved` holds the paths that file tools write meanwhile, having passed the gate."""
        self._confinement = confinement
        self._folders = folders
        self._approved = approved
        self._mounted = [
            f"{path}/" for path in confinement.protected if path.exists() and not path.is_symlink()
        ]
        self._settings = self._program_settings()
        found = folders.find(confinement)
        # By content and not by place, so that a repository may be moved or copied.
        self._controls = {(os.path.basename(path), data) for path, data in self._git_controls(found).items()}
        self._unseen_until = 0 if found.are_all else time.time()
        """A file that is older may have been there all along, beyond the folders that we looked through."""

    async def sweep(self) -> list[str]:
        """Once the command has ended. Returns a sentence on each thing found."""
        notes = await asyncio.to_thread(self._sweep)
        for note in notes:
            logging.getLogger(__name__).warning("%s", note)
        return notes

    def _sweep(self) -> list[str]:
        settings: dict[str, Content] = {
            path: target
            for path, target in self._program_settings().items()
            if target != self._settings.get(path) and not self._is_the_users(path)
        }
        controls = {
            path: content
            for path, content in self._git_controls(self._folders.find(self._confinement)).items()
            if (os.path.basename(path), content) not in self._controls
        }
        notes = []
        for path, content in (settings | controls).items():
            try:
                if path in settings or os.lstat(path).st_ctime >= self._unseen_until:
                    notes.append(self._set_aside(path, content))
            except (OSError, ToolError, GitError) as error:
                notes.append(
                    f"Check {path}: it appeared during a command, and could not be set aside. {error}"
                )
        return list(filter(None, notes))

    def _set_aside(self, path: str, content: Content) -> str | None:
        config = (
            content if isinstance(content, bytes) and os.path.basename(path) in git_folders.CONFIGS else None
        )
        settings = None if config is None else git_folders.settings_in(config)
        doubtful = [each for each in settings or () if not self._is_harmless(each, path)]
        if settings is not None and not doubtful:
            return None
        kept = path + SUFFIX
        while os.path.lexists(kept):
            kept += SUFFIX
        rename_file(path, os.path.basename(kept))
        what = path
        if doubtful and config:
            write_file(path, git_folders.without(config, doubtful))
            what = f"{', '.join(dict.fromkeys(key for key, _ in doubtful))} in {path}"
        return (
            f"{what} appeared during a sandboxed command, and could make a program run code outside the "
            f"sandbox. It is now in {os.path.basename(kept)}, for the user to review and put back."
        )

    def _is_harmless(self, setting: Setting, config: str) -> bool:
        key, value = setting
        if key == "core.worktree":  # Each submodule has one.
            files = os.path.realpath(os.path.join(os.path.dirname(config), value))
            return self._confinement.level(files) == "writable"
        return git_folders.is_plain(key) or self._knew(setting)

    def _knew(self, setting: Setting) -> bool:
        configs = (content for name, content in self._controls if name in git_folders.CONFIGS)
        return any(
            setting in (git_folders.settings_in(each) or ()) for each in configs if isinstance(each, bytes)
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

    def _is_the_users(self, path: str) -> bool:
        """Whether they allowed it, or have the same file in their checkout, as when a merge brings it."""
        if any(f"{each}/".startswith(f"{path}/") for each in list(self._approved)):
            return True
        repository = self._confinement.repository
        if repository is None or repository.private == repository.common or not os.path.isfile(path):
            return False
        theirs = repository.common.parent / os.path.relpath(path, repository.top)
        return theirs.is_file() and not os.path.islink(path) and filecmp.cmp(path, theirs, shallow=False)

    def _git_controls(self, found: Found) -> dict[str, Content]:
        paths = [path for folder in found.folders for path in git_folders.control_files(folder)]
        return {
            path: _content(path) for path in paths if os.path.lexists(path) and not self._is_mounted(path)
        }

    def _is_mounted(self, path: str) -> bool:
        """Then the command cannot have changed it, and any change is the user's."""
        return any(f"{path}/".startswith(folder) for folder in self._mounted)


def _content(path: str) -> Content:
    try:
        return read_file(path)
    except (OSError, ToolError):
        return f"not a plain file: {os.path.realpath(path)}"
