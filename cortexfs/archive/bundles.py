"""The agents' branches travel as Git bundles, and wait in the Home until their workspace has a folder."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from cortexfs.archive import copying
from cortexfs.archive.changes import Change
from cortexfs.backlog.projects import projects
from cortexfs.backlog.records import Work
from cortexfs.errors import CortexError
from cortexfs.home.files import make_folder
from cortexfs.home.git import Git, GitError
from cortexfs.home.lock import identity
from cortexfs.home.paths import Home
from cortexfs.reports.summaries import summaries
from cortexfs.workspaces.branches import contains
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces, repository_root
from cortexfs.workspaces.worktrees import Worktrees

BRANCHES = ("refs/heads/cortex/", "refs/heads/cortex-work/")


def bundles_folder(home: Home) -> Path:
    return home.meta / "bundles"


def referenced(home: Home) -> list[WorkspaceRef]:
    """Every workspace and worktree that a project, a task or a root session names."""
    found = [summary.workspace for summary in summaries(home)]
    for project in projects(home):
        found.append(project.binding().workspace)
        if project.work_file.exists():
            records = msgspec.json.decode(project.work_file.read_bytes(), type=dict[str, Work])
            found += [work.worktree for work in records.values()]
    return list(dict.fromkeys(ref for ref in found if ref))


def commit_worktrees(home: Home) -> None:
    """Put unfinished work on its branch, where a bundle finds it."""
    workspaces = Workspaces(home)
    for ref in referenced(home):
        if ref.worktree and workspaces.find(ref) and workspaces.find(ref.origin):
            Worktrees(home, workspaces).open(ref).commit("Save unfinished work for another machine")


def write_bundles(home: Home, folder: Path) -> None:
    """One for each workspace whose repository has branches of ours, named after both."""
    workspaces = Workspaces(home)
    for ref in {ref.origin for ref in referenced(home)}:
        git = _repository(workspaces, ref)
        if git and (names := git("for-each-ref", "--format=%(refname)", *BRANCHES)):
            make_folder(folder)
            draft = folder / f".{ref.id}.tmp"
            git("bundle", "create", "-q", str(draft), "--stdin", stdin=f"{names}\n".encode())
            draft.replace(folder / f"{ref.id}.{copying.digest(str(draft))[:12]}.{_place(git)}.bundle")


def unpack_bundles(home: Home) -> Iterator[Change]:
    """Bring in the branches that have a repository to go to. An emptied bundle marks one that is done."""
    workspaces = Workspaces(home)
    for bundle in sorted(path for path in bundles_folder(home).glob("*.bundle") if path.stat().st_size):
        id, path = bundle.name.partition(".")[0], str(bundle.relative_to(home.root))
        binding = workspaces.known().get(id)
        git = _repository(workspaces, binding.ref) if binding else None
        if git is None:
            yield Change("held", path, f"Its branches wait for `cortexfs data rebind {id} PATH`.")
            continue
        try:
            for commit, name in _arriving(git, bundle):
                if name.startswith(BRANCHES) and (note := _take(git, name, commit)):
                    yield Change("kept_twice", path, note)
        except CortexError as error:
            yield Change("held", path, f"{error} `cortexfs data rebind {id} PATH` tries again.")
        else:
            bundle.write_bytes(b"")


def _arriving(git: Git, bundle: Path) -> list[list[str]]:
    """The repository that a bundle was made from needs nothing: what its branches lack was discarded."""
    heads = [line.split() for line in git("bundle", "list-heads", str(bundle)).splitlines()]
    if f".{_place(git)}." in bundle.name and all(git.commit_of(commit) for commit, _ in heads):
        return []
    git("bundle", "unbundle", str(bundle))
    return heads


def _place(git: Git) -> str:
    """Names a repository on this machine, as a Home is named."""
    return identity(Home(git.folder))


def _repository(workspaces: Workspaces, ref: WorkspaceRef) -> Git | None:
    path = workspaces.find(ref)
    root = repository_root(path) if path else None
    return Git(root) if root else None


def _take(git: Git, name: str, commit: str) -> str | None:
    """A branch only ever moves forward. If it cannot, the arriving one gets another name."""
    tip = git.commit_of(name)
    if tip and contains(git, tip, commit):
        return None
    cause = "has other commits here"
    if tip is None or contains(git, commit, tip):
        checkout = git("for-each-ref", "--format=%(worktreepath)", name)
        try:
            if checkout and Path(checkout).is_dir():
                Git(Path(checkout))("merge", "-q", "--ff-only", "--no-autostash", commit)
            else:
                git("update-ref", name, commit, tip or "")
        except GitError as error:
            cause = f"could not be moved ({error})"
        else:
            return None
    other = f"{name}-incoming-{commit[:8]}"
    git("update-ref", other, commit)
    return f"{name.removeprefix('refs/heads/')} {cause}; the source's is {other.removeprefix('refs/heads/')}."
