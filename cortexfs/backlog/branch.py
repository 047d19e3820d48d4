"""A project's branch, beside a checkout whose owner commits, rebases and switches branches meanwhile."""

from cortexfs.errors import ConflictError
from cortexfs.home.git import Git
from cortexfs.text import printable
from cortexfs.workspaces import branches


class Branch:
    """Two refs note which of its commits the checkout has had. Ancestry cannot tell after a rebase."""

    def __init__(self, git: Git, name: str) -> None:
        self._git = git
        self._name = name
        self._ref = f"refs/heads/{name}"
        self._start = f"refs/cortexfs/{name}/start"
        self._landed = f"refs/cortexfs/{name}/landed"

    def tip(self) -> str:
        """The branch is made at the checkout's commit if there is none, as after `git branch -d`."""
        if tip := self._git.commit_of(self._ref):
            return tip
        head = self._git("rev-parse", "--verify", "HEAD")
        self._git("update-ref", self._ref, head, "")
        self._git("update-ref", self._start, head)
        return head

    def follow(self, head: str, *, in_use: bool) -> None:
        """Move to the checkout's commit, unless that drops unlanded work or what a task builds on."""
        if (tip := self.tip()) == head:
            return
        had = tip in (self._git.commit_of(self._start), self._git.commit_of(self._landed))
        if branches.contains(self._git, head, tip) or (had and not in_use):
            self.move(head, tip)
            if had or self._is_on_a_branch():
                self._git("update-ref", self._start, head)

    def move(self, commit: str, tip: str) -> None:
        branches.refuse_checked_out(self._git, self._name)
        self._git("update-ref", "--create-reflog", self._ref, commit, tip)

    def unlanded(self) -> tuple[str, str] | None:
        """The commits between which lies what the branch has and the checkout lacks."""
        tip = self._git.commit_of(self._ref)
        if tip is None or tip == self._git.commit_of(self._start):
            return None
        base = self._git("merge-base", "HEAD", tip)
        if base == tip or (tip == self._git.commit_of(self._landed) and not self._would_change(tip)):
            return None
        return base, tip

    def land(self, tip: str) -> list[str]:
        self._refuse_dropped_commits(tip)
        try:
            files = branches.land(self._git, tip, f"Merge branch '{self._name}'")
        except branches.MergeConflictError as error:
            raise ConflictError(f"{error} To resolve it yourself: git merge {self._name}") from error
        if self._is_on_a_branch() and branches.contains(self._git, "HEAD", tip):
            self._git("update-ref", self._landed, tip)
        return files

    def _refuse_dropped_commits(self, tip: str) -> None:
        """A merge would bring back what the user has amended away, or keeps on another branch."""
        marks = filter(None, map(self._git.commit_of, (self._landed, self._start)))
        below = [mark for mark in marks if mark != tip and branches.contains(self._git, tip, mark)]
        for mark in self._git("merge-base", "--independent", *below).split() if below else ():
            if files := self._would_change(mark):
                raise ConflictError(
                    f"Nothing was landed: {self._name} builds on commit {mark[:12]}, which your checkout no "
                    f"longer has, and would bring back its changes to {', '.join(files[:10])}. Switch to the "
                    f"branch that has it, or take it too with `git merge {self._name}`. For the tasks' work "
                    f"alone: `git diff --binary {mark[:12]} {self._name} | git apply --3way`, and then "
                    "`task discard --project`."
                )

    def _would_change(self, commit: str) -> list[str]:
        head = self._git("rev-parse", "--verify", "HEAD")
        try:
            result = branches.merged(self._git, head, commit, "Try a merge")
        except branches.MergeConflictError as conflict:
            return conflict.files
        return changed_files(self._git, head, result)

    def _is_on_a_branch(self) -> bool:
        """What a detached `HEAD` holds is gone with the next switch, or with `git rebase --abort`."""
        return self._git.attempt("symbolic-ref", "-q", "HEAD")[0] == 0


def changed_files(git: Git, before: str, after: str) -> list[str]:
    return list(map(printable, git.names("diff-tree", "-r", "-z", "--name-only", before, after)))
