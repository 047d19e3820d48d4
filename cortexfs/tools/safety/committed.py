"""Tells the files that the user committed, which a merge or a checkout may bring, from an agent's own."""

import hashlib
import os

from cortexfs.home.git import Git
from cortexfs.tools.safety.confinement import Confinement
from cortexfs.tools.safety.repository import Repository

AGENTS_REFS = ("refs/heads/cortex/", "refs/heads/cortex-work/")
USERS_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/")

Refs = dict[str, str]


def refs_of(repository: Repository | None) -> Refs:
    """The commits that the user's branches and tags name. A damaged repository has none."""
    if repository is None:
        return {}
    listed = os.fsdecode(_git(repository).attempt("show-ref", answers=(0, 1, 128))[1])
    rows = (row.partition(" ") for row in listed.split("\n"))
    return {
        name: commit
        for commit, _, name in rows
        if name.startswith(USERS_REFS) and not name.startswith(AGENTS_REFS)
    }


class Committed:
    """Every version of the files at or under one path in the user's commits."""

    def __init__(self, confinement: Confinement, first_refs: Refs, path: str) -> None:
        """`first_refs` are from before the session's first command. Later, a ref may be the agent's doing."""
        self._versions: set[tuple[str, str]] = set()
        repository = confinement.repository
        if repository is None or not path.startswith(f"{repository.top}/"):
            return
        later = (
            commit
            for name, commit in refs_of(repository).items()
            if name.startswith("refs/remotes/")
            or confinement.level(f"{repository.common}/{name}") != "writable"
        )
        tips = "".join(f"{commit}\n" for commit in {*first_refs.values(), *later}).encode()
        git, limit = _git(repository), ("--", os.path.relpath(path, repository.top))
        commits = git.raw("rev-list", "--ignore-missing", "--full-history", "--stdin", *limit, stdin=tips)
        options = ("--stdin", "-r", "-m", "-z", "--root", "--no-commit-id", "--no-renames")
        fields = os.fsdecode(git.raw("diff-tree", *options, *limit, stdin=commits)).split("\0")[:-1]
        self._versions = {
            (f"{repository.top}/{name}", summary.split()[3])
            for summary, name in zip(fields[::2], fields[1::2], strict=True)
        }

    def holds(self, path: str, content: bytes) -> bool:
        """We hash it here, since Git would run the repository's filters."""
        forms = (b"blob %d\0%s" % (len(each), each) for each in (content, content.replace(b"\r\n", b"\n")))
        names = (hashlib.new(kind, form).hexdigest() for form in forms for kind in ("sha1", "sha256"))
        return any((path, name) in self._versions for name in names)


def _git(repository: Repository) -> Git:
    # Allowing no protocol keeps a partial clone from running a program to fetch what it lacks.
    closed = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_REPLACE_OBJECTS": "1"}
    return Git(repository.top, {"GIT_DIR": str(repository.common), **closed})
