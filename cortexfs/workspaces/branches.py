"""Joining branches. A merge is worked out aside, so a conflict never leaves a checkout half merged."""

import time

from cortexfs.errors import ConflictError
from cortexfs.home.git import Git, GitError
from cortexfs.text import printable

LISTING_PAUSES = (0.05, 0.5)


class MergeConflictError(ConflictError):
    def __init__(self, files: list[str]) -> None:
        super().__init__(f"The changes conflict in {', '.join(files)}. Nothing was merged.")
        self.files = files


def contains(git: Git, commit: str, ancestor: str) -> bool:
    return git.attempt("merge-base", "--is-ancestor", ancestor, commit)[0] == 0


def merged(git: Git, ours: str, theirs: str, message: str) -> str:
    """A commit that holds both, which are given by their full ids. No branch moves."""
    base = git.attempt("merge-base", ours, theirs)[1].decode().strip()
    if base in (ours, theirs):
        return theirs if base == ours else ours
    conflicts, output = git.attempt(
        "merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs
    )
    tree, *files = output.decode(errors="replace").rstrip("\0").split("\0")
    if conflicts:
        raise MergeConflictError(files)
    return git.commit_tree(tree, [ours, theirs], message)


def refuse_checked_out(git: Git, branch: str) -> None:
    """Moving a branch under a checkout would make its files look edited."""
    if f"branch refs/heads/{branch}" in worktree_list(git):
        raise ConflictError(f"The branch {branch} is checked out. Switch that checkout to another branch.")


def worktree_list(git: Git) -> list[str]:
    """The lines of Git's listing. It fails in the instant in which another worktree is added or removed."""
    listing = ("worktree", "list", "--porcelain", "-z")
    for pause in LISTING_PAUSES:
        try:
            return git.names(*listing)
        except GitError:
            time.sleep(pause)
    return git.names(*listing)


def merge_into(git: Git, branch: str, commit: str, message: str) -> None:
    refuse_checked_out(git, branch)
    name = f"refs/heads/{branch}"
    tip = git("rev-parse", "--verify", name)
    git("update-ref", name, merged(git, tip, commit, message), tip)


def land(checkout: Git, commit: str, message: str) -> list[str]:
    """Bring a commit into the user's checkout, around their uncommitted work. Returns the changed files."""
    head = checkout("rev-parse", "--verify", "HEAD")
    result = merged(checkout, head, commit, message)
    try:
        checkout("merge", "-q", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", result)
    except GitError as error:
        raise ConflictError(printable(f"Nothing was landed. {error}")) from error
    return list(map(printable, checkout.names("diff-tree", "-r", "-z", "--name-only", head, result)))
