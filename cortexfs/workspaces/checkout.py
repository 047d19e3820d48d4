"""One of our worktrees on disk. Every call blocks."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.files import make_folder, replace_file, sync_folder
from cortexfs.home.git import Git, GitError
from cortexfs.home.model import Model, to_json
from cortexfs.home.scratch import Scratch
from cortexfs.text import printable
from cortexfs.workspaces.refs import Worktree


class Supplied(Model, frozen=True):
    """What we put into a worktree before any agent saw it. It is nobody's work."""

    digests: dict[str, str] = {}
    copies: tuple[str, ...] = ()
    """Taken from the user's checkout and often secret, so not committed even after an edit."""


class Checkout:
    def __init__(self, repository: Git, folder: Path, worktree: Worktree) -> None:
        self.repository = repository
        self.folder = folder
        self.worktree = worktree
        self._branch = f"refs/heads/{worktree.branch}"
        common = repository.folder / ".git"
        if not common.is_dir():  # The user's checkout is itself a worktree, or a submodule.
            common = Path(repository("rev-parse", "--path-format=absolute", "--git-common-dir"))
        self._admin = common / "worktrees" / worktree.name
        # An agent can rewrite the folder's `.git` file, so Git is told which repository is meant.
        self.git = Git.pinned(folder, self._admin)
        self._locks = (self._admin / "index.lock", self._admin / "HEAD.lock", common / f"{self._branch}.lock")
        self._unsupplied = folder.with_name(f"{worktree.name}.unsupplied")
        """Exists from before the folder does until its copies and its setup are done."""
        self._unrestored = folder.with_name(f"{worktree.name}.unrestored")
        """Exists from when the folder is found to be gone until the work is back in it."""

    def note_loss(self) -> bool:
        """Whether the folder is gone, or was gone and a kill kept its work from coming back."""
        if not self.folder.exists():
            make_folder(self.folder.parent)
            self._unrestored.touch()
        return self._unrestored.exists()

    def note_restored(self) -> None:
        self._unrestored.unlink(missing_ok=True)
        sync_folder(self.folder.parent)

    def committed_since(self, commit: str | None) -> list[str]:
        """The workspace's files that the branch has changed since it was at this commit, or at its base."""
        start = (commit and self.git.commit_of(commit)) or self.worktree.base
        scope = f"--relative={self.worktree.subfolder}/" if self.worktree.subfolder else "--no-relative"
        return self.git.names("diff", "-z", "--name-only", "--no-renames", scope, f"{start}...HEAD", "--")

    def attach(self) -> bool:
        """Make Git and the folder know each other, also after either has moved. True if it needs supplies."""
        self._remove_stale_locks()
        if fresh := not self.folder.exists():
            make_folder(self.folder.parent)
            self._unsupplied.touch()
        if fresh or not (self._admin / "index").exists():
            # Checked out aside and renamed: a half-filled folder would read as files that an agent deleted.
            with tempfile.TemporaryDirectory(dir=self.folder.parent, prefix=".") as scratch:
                draft = Path(scratch) / self.worktree.name
                if fresh or not self._admin.exists():
                    self._register(draft)
                self._fill(draft)
                if not self.folder.exists():
                    draft.rename(self.folder)
        (self.folder / ".git").unlink(missing_ok=True)
        replace_file(self.folder / ".git", b"gitdir: " + os.fsencode(self._admin) + b"\n", durable=False)
        replace_file(self._admin / "gitdir", os.fsencode(self.folder / ".git") + b"\n", durable=False)
        return self._unsupplied.exists()

    def _remove_stale_locks(self) -> None:
        """A timeout, a cancellation or a crash can kill an agent's Git, or ours, while it holds one."""
        locks = [path for path in self._locks if path.exists()]
        if locks and not (self.git.is_busy() or self.repository.is_busy()):
            for path in locks:
                path.unlink(missing_ok=True)

    def _register(self, draft: Path) -> None:
        if self._admin.exists():
            shutil.rmtree(self._admin)
        if not self.repository.commit_of(self._branch):
            self.repository("branch", "--no-track", "--", self.worktree.branch, self.worktree.base)
        self.repository("worktree", "add", "-q", "--no-checkout", str(draft), self.worktree.branch)

    def _fill(self, draft: Path) -> None:
        """Git outlives a kill of ours. Here it writes only beside the draft, so it harms no later attempt."""
        draft.mkdir(exist_ok=True)
        index = draft.with_name(".index")
        git = self.git.over(draft).with_index(index)
        git("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
        replace_file(self._admin / "index", index.read_bytes())

    def note_supplied(self, copies: Sequence[str], *, set_up: bool) -> None:
        if copies or set_up:
            names = self._untracked() + self._in_absent_submodules()
            digests = {printable(name): self._digest(name) for name in names}
            replace_file(self._admin / "supplied.json", to_json(Supplied(digests, tuple(copies))))
        self._unsupplied.unlink(missing_ok=True)
        # Were it to come back after a power cut, an agent's new files would be taken for supplies.
        sync_folder(self.folder.parent)

    def why_keep(self, merged_into: str) -> str | None:
        """What would be lost with this worktree and its branch, given a commit that stays."""
        try:
            tips = [self._branch] if self.repository.commit_of(self._branch) else []
            if self.folder.exists():
                if reason := self._uncommitted():
                    return reason
                tips.append(self.git("rev-parse", "--verify", "HEAD"))
            if commits := int(self.repository("rev-list", "--count", *tips, f"^{merged_into}", "--")):
                return f"it holds {commits} commit{'s' if commits > 1 else ''} of its own"
        except (GitError, OSError) as error:
            return f"its state could not be read ({error})"
        return None

    def _uncommitted(self) -> str | None:
        if self.git("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=none"):
            return "it holds uncommitted changes"
        if self._unlike_supplies(self._untracked() + self._in_absent_submodules()):
            return "it holds untracked files"
        if (self._admin / "modules").exists():
            return "it holds submodules, which may have commits of their own"
        return None

    def tree(self) -> str:
        """The files as they are now, written as a tree. The worktree's index stays as it is."""
        added = self._added()
        with Scratch() as scratch:
            git = self.git.with_index(Path(shutil.copy2(self._admin / "index", scratch)))
            git("add", "--update")
            git.stage(added)
            return git("write-tree")

    def _added(self) -> list[str]:
        """The new files that are work. Before its supplies are noted, no agent has been here."""
        if self._unsupplied.exists():
            return []
        added = self._work_among(self._untracked())
        if nested := [name for name in added if name.endswith("/")]:
            raise ConflictError(
                f"{self.folder / printable(nested[0])} is a Git repository of its own, "
                "so it cannot be committed. Remove its .git folder, or ignore it."
            )
        if unseen := self._work_among(self._in_absent_submodules()):
            raise ConflictError(
                f"{self.folder / printable(min(unseen))} lies in a submodule that is not checked out, "
                "so it cannot be committed. Move it out of there, or remove it."
            )
        return added

    def commit(self, message: str) -> str:
        """Put all the work on the worktree's branch, wherever an agent has left HEAD. Returns its tip."""
        self._remove_stale_locks()
        tip = self.repository.commit_of(self._branch)
        if not self.folder.exists():
            return tip or self.worktree.base
        on_branch = (self._admin / "HEAD").read_bytes() == os.fsencode(f"ref: {self._branch}\n")
        parents = (
            [tip] if tip and on_branch and not (self._admin / "MERGE_HEAD").exists() else self._heads(tip)
        )
        tree, result = self.tree(), parents[0]
        if len(parents) > 1 or tree != self.git("rev-parse", f"{result}^{{tree}}"):
            result = self.git.commit_tree(tree, parents, message)
        if result != tip:
            self.git("update-ref", self._branch, result)
        if not on_branch:
            self.git("symbolic-ref", "HEAD", self._branch)
        self.git("reset", "-q")
        return result

    def _heads(self, tip: str | None) -> list[str]:
        """Every line of work that the next commit must hold, the branch's own first."""
        heads = filter(None, [tip, self.git.commit_of("HEAD"), self.git.commit_of("MERGE_HEAD")])
        return sorted(self.git("merge-base", "--independent", *heads).split(), key=lambda head: head != tip)

    def remove(self) -> None:
        try:
            for folder in (self.folder, self._admin):
                if folder.exists():
                    shutil.rmtree(folder)
            self.folder.with_name(f"{self.worktree.name}.index").unlink(missing_ok=True)
            self._unsupplied.unlink(missing_ok=True)
            self._unrestored.unlink(missing_ok=True)
        except OSError as error:
            raise CortexError(f"The worktree {self.folder} could not be removed: {error}") from error
        self.repository("update-ref", "-d", self._branch)

    def _untracked(self) -> list[str]:
        return self.git.names("ls-files", "-z", "--others", "--exclude-standard")

    def _in_absent_submodules(self) -> list[str]:
        """A worktree has an empty folder for each submodule, and Git lists nothing that is put there."""
        if not (self.folder / ".gitmodules").exists():
            return []
        entries = self.git.names("ls-files", "-z", "--stage")
        folders = [self.folder / each.partition("\t")[2] for each in entries if each.startswith("160000 ")]
        absent = (each for each in folders if not (each.is_symlink() or (each / ".git").exists()))
        paths = (path for folder in absent for path in folder.rglob("*"))
        return [str(path.relative_to(self.folder)) for path in paths if path.is_file()]

    def _work_among(self, names: list[str]) -> list[str]:
        copies = self._supplied().copies
        new = self._unlike_supplies(names)
        return [name for name in new if not any(Path(name).is_relative_to(copy) for copy in copies)]

    def _unlike_supplies(self, names: list[str]) -> list[str]:
        known = self._supplied().digests
        return [
            name
            for name in names
            if (key := printable(name)) not in known or known[key] != self._digest(name)
        ]

    def _supplied(self) -> Supplied:
        path = self._admin / "supplied.json"
        return msgspec.json.decode(path.read_bytes(), type=Supplied) if path.exists() else Supplied()

    def _digest(self, name: str) -> str:
        path = self.folder / name
        if path.is_symlink():
            return printable(f"link to {path.readlink()}")
        if path.is_dir():
            return "repository"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
