"""A project's code: its branch, and the worktrees whose work is merged there. Every call blocks."""

import os
from collections.abc import Callable
from functools import cached_property

from cortexfs.backlog.board import Board
from cortexfs.backlog.branch import Branch, changed_files
from cortexfs.backlog.projects import Project
from cortexfs.backlog.stranded import is_stranded
from cortexfs.backlog.task import Task
from cortexfs.errors import ConflictError, CortexError, NotFoundError
from cortexfs.home.git import Git
from cortexfs.record.secrets import Secrets
from cortexfs.text import printable
from cortexfs.workspaces import branches, patches
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces, repository_root
from cortexfs.workspaces.worktrees import Worktrees


class Code:
    def __init__(
        self,
        project: Project,
        workspaces: Workspaces,
        worktrees: Worktrees,
        holds_secret: Callable[[bytes], bool],
    ) -> None:
        self._project = project
        self._workspaces = workspaces
        self._worktrees = worktrees
        self._holds_secret = holds_secret
        self.ref = f"refs/heads/{project.branch}"

    @cached_property
    def workspace(self) -> WorkspaceRef:
        workspace = self._project.binding().workspace
        if workspace is None:
            raise CortexError(
                f"Project {self._project.name} has no workspace yet. "
                f"Run `cortexfs task bind --project {self._project.name}` in its folder."
            )
        return workspace

    @cached_property
    def _git(self) -> Git:
        return self._worktrees.repository(self.workspace)

    @cached_property
    def _branch(self) -> Branch:
        return Branch(self._git, self._project.branch)

    def is_versioned(self) -> bool:
        """Whether the workspace is committed to Git. If not, tasks run in place."""
        return self._head() is not None

    def _head(self) -> str | None:
        path = self._workspaces.path(self.workspace)
        root = repository_root(path)
        if root in (None, self._project.home.root) or not (head := self._git.commit_of("HEAD")):
            return None
        return head if root == path or Git(path)("ls-tree", "HEAD") else None

    def start_branch(self, board: Board) -> bool:
        """Create the project's branch, or say that the workspace is not versioned.

        While it holds nothing unlanded, the branch follows the user's checkout.
        """
        if (head := self._head()) is None:
            return False
        with self._project.lock():  # Tasks that start together would each try to create it.
            self._branch.follow(head, in_use=bool(_unmerged(board)))
        return True

    def catch_up(self, worktree: WorkspaceRef) -> list[str]:
        """Merge the project's branch into a worktree that has work in it. Returns the files to resolve."""
        checkout = self._worktrees.open(worktree)
        checkout.commit("Keep the work so far")
        checkout.git.attempt("merge", "-q", "--no-edit", "--ff", self.ref)
        # Binary files, and those that one side deleted, conflict without any markers.
        unmerged = list(
            map(printable, checkout.git.names("diff-files", "-z", "--name-only", "--diff-filter=U"))
        )
        return list(dict.fromkeys([*self._unresolved(checkout.tree()), *unmerged]))

    def earlier_work(self, worktree: WorkspaceRef) -> tuple[str, list[str]]:
        """The commit that a worktree's own commits build on, and the files that they change."""
        git = self._worktrees.open(worktree).git
        base = git("merge-base", self.ref, "HEAD")
        return base, changed_files(git, base, "HEAD")

    def follow(self, worktree: WorkspaceRef) -> None:
        """Bring accepted work into a manager's worktree. A conflict changes nothing."""
        git = self._worktrees.open(worktree).git
        branches.land(git, self._branch.tip(), f"Merge branch '{self._project.branch}'")

    def commit(self, board: Board, id: str) -> None:
        """Put what is in the task's worktree on its own branch."""
        if worktree := board.work_on(id).worktree:
            message = f"{self._title(board[id])}\n\nTask: {board.project}/{id}"
            tip = self._worktrees.open(worktree).commit(message)
            base, earlier = self._git("merge-base", self._branch.tip(), tip), board.work_on(id).change
            # With nothing new, the earlier change stands only if it is merged and not taken back.
            if base != tip or not (earlier and branches.contains(self._git, tip, earlier[1])):
                board.record(id, change=(base, tip))

    def merge(self, board: Board, id: str) -> None:
        """Merge the commit that was delivered. Later edits in the worktree are no part of it."""
        work = board.work_on(id)
        if work.worktree and work.change:
            if files := self._unresolved(work.change[1]):
                raise branches.MergeConflictError(files)
            message = f"Merge task {id}: {self._title(board[id])}"
            self._branch.tip()
            branches.merge_into(self._git, self._project.branch, work.change[1], message)
            board.record(id, merged=True)

    def _title(self, task: Task) -> str:
        """For a commit that the user will push."""
        return f"Task {task.id}" if self._holds_secret(task.text.encode()) else task.title

    def _unresolved(self, tree: str) -> list[str]:
        """The files that still hold conflict markers from `catch_up`."""
        _, found = self._git.attempt("grep", "-lzF", f">>>>>>> {self.ref}", tree)
        return [printable(name.partition(":")[2]) for name in os.fsdecode(found).split("\0")[:-1]]

    def task_span(self, board: Board, id: str) -> tuple[str, str] | None:
        """What its work is compared with, and that work."""
        work = board.work_on(id)
        delivered = not is_stranded(board, id) and board[id].done
        if work.worktree and not (delivered and work.change) and self._workspaces.find(work.worktree):
            checkout = self._worktrees.open(work.worktree)
            tip = self._git.commit_of(self.ref) or self._git("rev-parse", "--verify", "HEAD")
            base = checkout.git("merge-base", tip, "HEAD")
            return base, checkout.tree()
        return work.change

    def unlanded(self) -> tuple[str, str] | None:
        if self._project.binding().workspace is None or not self.is_versioned():
            return None
        return self._branch.unlanded()

    def diff(self, span: tuple[str, str], secrets: Secrets) -> tuple[str, list[str]]:
        """The masked patch, and a sentence for each change that it does not show."""
        text, names = patches.between(self._git, *span, secrets, binary=True)
        why = "it is a binary file with a secret in it, which landing does not take out"
        gaps = [secrets.mask(f"{name} changed, and is not shown: {why}.") for name in names]
        return text, gaps

    def unlanded_files(self) -> list[str]:
        span = self.unlanded()
        return changed_files(self._git, *span) if span else []

    def land(self) -> list[str]:
        span = self.unlanded()
        return self._branch.land(span[1]) if span else []

    def drop(self, worktree: WorkspaceRef) -> str:
        checkout = self._worktrees.open(worktree)
        tip = checkout.commit("Keep the work that is discarded")
        checkout.remove()
        return tip

    def discard(self, board: Board) -> str:
        """Take the branch back to where it left the user's checkout. Returns the commit that it was at."""
        if (span := self.unlanded()) is None:
            raise NotFoundError(f"The branch {self._project.branch} holds nothing that is not landed.")
        # Their branches grew from this one, and would bring its commits back.
        if busy := _unmerged(board):
            raise ConflictError(f"Tasks {', '.join(busy)} build on that work. Finish or discard them first.")
        self._branch.move(*span)
        return span[1]


def _unmerged(board: Board) -> list[str]:
    return [id for id, work in board.work.items() if work.worktree and not work.merged]
