"""The Home's Git history.

Commits are built in a scratch index, so the user's staged changes, hooks and `index.lock` have no say.
One that cannot be made yet waits on disk with the content it had, and is made in its turn. So does one that
is under way, with the locks that it is about to take: after a kill it is finished, and those are removed.
"""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cortexfs.errors import CortexError, DamageError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.git import Git, GitError, GitKilledError
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home
from cortexfs.home.scratch import Scratch

LOG = logging.getLogger(__name__)

# A commit made during one of these would be dropped when the user aborts it.
USER_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply")
LOCKING_SECONDS = 30
"""How far from the time of a claim its lock files may have been written."""

SecretCheck = Callable[[bytes], str | None]
"""Which secret keeps this content out of a commit, if any."""


class Change(Model, frozen=True):
    message: str
    paths: tuple[str, ...]
    tree: str | None = None
    """The commit `base` with these paths as they were at the time."""
    base: str | None = None


class Claim(Model, frozen=True):
    """Lock files under `.git` that did not exist just before our Git set out to take them."""

    at: float
    locks: tuple[str, ...]


class Arrears(Model, frozen=True):
    changes: tuple[Change, ...] = ()
    unindexed: tuple[str, ...] = ()
    """Committed files that the user's index has yet to learn of, because it was locked."""
    claim: Claim | None = None


class History:
    def __init__(self, home: Home, secret_in: SecretCheck, warn: Callable[[str], None] = LOG.warning) -> None:
        self._home = home
        self._git = Git.pinned(home.root, home.root / ".git")
        self._file = _arrears_file(home)
        self._secret_in = secret_in
        self._warn = warn
        self._turn = asyncio.Lock()

    async def commit(self, paths: Iterable[Path], message: str) -> bool:
        """Commit these files and folders as they are now. False means that the commit waits for a retry."""
        return await self._in_turn([self._change(paths, message)])

    async def retry(self) -> bool:
        """Make the commits that wait, if any."""
        return not self._file.exists() or await self._in_turn([])

    def commit_blocking(self, paths: Iterable[Path], message: str) -> bool:
        """For code that runs before the event loop, or already in a worker thread."""
        return self._report(*self._settle([self._change(paths, message)]))

    def _change(self, paths: Iterable[Path], message: str) -> Change:
        root = self._home.root
        return Change(message, tuple(str((root / path).relative_to(root)) for path in paths))

    async def _in_turn(self, changes: list[Change]) -> bool:
        async with self._turn:
            return self._report(*await asyncio.to_thread(self._settle, changes))

    def _report(self, done: bool, warnings: list[str]) -> bool:
        for warning in warnings:
            self._warn(warning)
        return done

    def _settle(self, new: list[Change]) -> tuple[bool, list[str]]:
        warnings: list[str] = []
        try:
            with short_lock(self._home, "history"):
                before = _read(self._file)
                changes = (*before.changes, *(change for change in new if change.paths))
                after = self._work_off(replace(before, changes=changes), warnings)
                self._write(after)
        except (CortexError, OSError) as error:
            return False, [f"The Home's files are saved, but not committed to Git: {error}"]
        return not after.changes, warnings

    def _work_off(self, arrears: Arrears, warnings: list[str]) -> Arrears:
        try:
            restore_refs(self._home)
            head = self._git.commit_of("HEAD")
            captured = (c if c.tree else self._capture(c, head, warnings) for c in arrears.changes)
            arrears = replace(arrears, changes=tuple(captured))
            self._refuse_during_user_operation()
            self._release(arrears.claim)
        except (GitError, OSError) as error:
            return _postponed(arrears, error, warnings)
        arrears = replace(arrears, claim=None)
        try:
            while arrears.changes:
                commit, files = self._build(arrears.changes[0], head)
                if commit:
                    arrears = self._claim(
                        replace(arrears, unindexed=(*sorted({*arrears.unindexed, *files}),))
                    )
                    self._git("update-ref", "-m", "cortexfs", "HEAD", commit, head or "")
                head, arrears = commit or head, replace(arrears, changes=arrears.changes[1:])
            if arrears.unindexed:
                arrears = arrears if arrears.claim else self._claim(arrears)
                self._git.reset("HEAD", arrears.unindexed)
        except GitKilledError as error:
            return _postponed(arrears, error, warnings)
        except (GitError, OSError) as error:
            return _postponed(replace(arrears, claim=None), error, warnings)
        return Arrears()

    def _claim(self, arrears: Arrears) -> Arrears:
        folder = self._home.root / ".git"
        branch = (folder / "HEAD").read_text(errors="replace").removeprefix("ref:").strip()
        locks = (f"{name}.lock" for name in ("index", "HEAD", branch))
        free = tuple(name for name in locks if not (folder / name).exists())
        claimed = replace(arrears, claim=Claim(time.time(), free))
        self._write(claimed)
        return claimed

    def _release(self, claim: Claim | None) -> None:
        """Remove the locks of a Git of ours that was killed. Any other lock is for its owner to remove."""
        if claim is None:
            return
        folder = self._home.root / ".git"
        ours = [
            path
            for path in folder.rglob("*.lock")
            if str(path.relative_to(folder)) in claim.locks
            and abs(path.stat().st_mtime - claim.at) < LOCKING_SECONDS
        ]
        if ours and self._git.is_busy():
            raise GitError(f"Another Git process is at work in {self._home.root}.")
        for path in ours:
            path.unlink(missing_ok=True)

    def _refuse_during_user_operation(self) -> None:
        for name in USER_OPERATIONS:
            if (self._home.root / ".git" / name).exists():
                raise GitError(f"A Git operation is in progress in {self._home.root} (.git/{name}).")

    def _capture(self, change: Change, head: str | None, warnings: list[str]) -> Change:
        with self._git.scratch_index() as git:
            git("read-tree", head or "--empty")
            # Only the Home's own ignore files count: a global one must not hide a checkpoint.
            listing = ("ls-files", "-z", "--cached", "--others", "--exclude-per-directory=.gitignore")
            withheld = stage_clean(git, git.names(*listing, "--", *change.paths), self._secret_in)
            warnings += [
                f"{name} holds a secret ({secret}), so it is not committed to Git."
                for name, secret in withheld.items()
            ]
            return replace(change, tree=git("write-tree"), base=head)

    def _build(self, change: Change, head: str | None) -> tuple[str | None, set[str]]:
        """The commit, if anything differs, and its files of which the user has staged no version."""
        assert change.tree
        tree = change.tree
        if change.base != head:
            with self._git.scratch_index() as git:
                git("read-tree", head or "--empty")
                git.reset(change.tree, change.paths)
                tree = git("write-tree")
        old = head or self._git("mktree")
        files = set(self._git.names("diff-tree", "-r", "-z", "--name-only", old, tree))
        if not files:
            return None, files
        staged = self._git.names("diff-index", "--cached", "-z", "--name-only", old, "--", *change.paths)
        commit = self._git.commit_tree(tree, [head] if head else [], change.message)
        return commit, files.difference(staged)

    def _write(self, arrears: Arrears) -> None:
        if arrears == Arrears():
            self._file.unlink(missing_ok=True)
        else:
            make_folder(self._file.parent)
            replace_file(self._file, to_json(arrears, indent=2))


def waiting_commits(home: Home) -> list[str]:
    """The subjects of the commits that could not be made yet."""
    return [change.message.partition("\n")[0] for change in _read(_arrears_file(home)).changes]


def either(first: SecretCheck, second: SecretCheck) -> SecretCheck:
    return lambda data: first(data) or second(data)


def restore_refs(home: Home) -> None:
    """After `git gc` the folder is empty, and a copy that drops empty folders is then no repository."""
    (home.root / ".git" / "refs").mkdir(exist_ok=True)


def stage_clean(git: Git, names: Sequence[str], secret_in: SecretCheck) -> dict[str, str]:
    """Stage these paths, but for the files that hold a secret. Returns those, each with its secret.

    Git is given the very bytes that were checked, since a file may be saved again at any moment.
    """
    root, withheld = git.folder, {}
    present = {name for name in names if os.path.lexists(root / name)}
    plain = {name for name in present if (root / name).is_file() and not (root / name).is_symlink()}
    with Scratch() as copies:
        for name in sorted(plain):
            if secret := secret_in(data := (root / name).read_bytes()):
                withheld[name] = secret
            else:
                (copies / name).parent.mkdir(parents=True, exist_ok=True)
                (copies / name).write_bytes(data)
                shutil.copymode(root / name, copies / name)
        git.over(copies).stage(sorted(plain.difference(withheld)))
    git.unstage(name for name in names if name not in present)
    git.stage(sorted(present - plain))
    return withheld


def _arrears_file(home: Home) -> Path:
    return home.meta / "history-pending.json"


def _read(file: Path) -> Arrears:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Arrears)
    except FileNotFoundError:
        return Arrears()
    except msgspec.DecodeError as error:
        raise DamageError(f"{file} is damaged: {error}. Move it away to go on.") from error


def _postponed(arrears: Arrears, error: Exception, warnings: list[str]) -> Arrears:
    what = "A commit in the Home" if arrears.changes else "Updating the Home's Git index"
    warnings.append(f"{what} will be tried again; nothing is lost. {error}")
    return arrears
