"""Two Homes' Git histories side by side, and their joining.

New objects go to a scratch folder until `join`, so a preview writes nothing. No Git command runs with the
source's configuration, except the one that reads its HEAD.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from cortexfs.errors import ConflictError
from cortexfs.home.create import IGNORED, VERSIONED
from cortexfs.home.git import Git, commit_text, nul_joined
from cortexfs.home.history import USER_OPERATIONS, SecretCheck, stage_clean
from cortexfs.home.paths import Home
from cortexfs.home.scratch import Scratch

MERGED = tuple(name for name in VERSIONED if name not in ("home.json", ".gitignore"))
_UNWANTED = (*IGNORED, "._*")
"""macOS keeps a file's attributes in `._NAME` where the disk has no place for them."""
PLAIN, EXECUTABLE, ABSENT = "100644", "100755", "000000"


@dataclass(frozen=True)
class Entry:
    content: bytes | None
    mode: str = PLAIN


@dataclass(frozen=True)
class Difference:
    path: str
    base: bytes | None
    theirs: Entry


class Histories:
    def __init__(self, target: Home, source: Home, scratch: Path, secret_in: SecretCheck) -> None:
        self._target, self._source, self._scratch = target, source, scratch
        self.secret_in = secret_in
        self._own = Git.pinned(target.root, target.root / ".git")
        self._git = self._view(target)
        self.withheld: dict[str, str] = {}
        """The source's files that stay behind, each with the secret that it holds."""
        self.links: list[str] = []
        """The source's links. What is behind one stays behind, and is not taken for deleted."""
        self.carried: set[str] = set()
        """The source's files whose content is in the history that is merged."""
        self._ours = self._own.commit_of("HEAD")
        self._theirs = self._source_as_commit()
        self.new_commits = int(self._git("rev-list", "--count", *self._range(self._theirs)))

    @classmethod
    @contextmanager
    def compare(cls, target: Home, source: Home, secret_in: SecretCheck) -> Iterator["Histories"]:
        for name in USER_OPERATIONS:
            if (target.root / ".git" / name).exists():
                raise ConflictError(f"A Git operation is in progress in {target.root}. Finish it first.")
        with Scratch() as folder:
            stores = [home.root / ".git" / "objects" for home in (target, source)]
            (folder / "objects" / "info").mkdir(parents=True)
            (folder / "objects" / "info" / "alternates").write_bytes(
                b"".join(bytes(store) + b"\n" for store in stores if store.is_dir())
            )
            yield cls(target, source, folder, secret_in)

    def differences(self) -> Iterator[Difference]:
        """What the source changed since the last common commit. With none, all of its files."""
        if not self.new_commits:
            return
        found = self._git.attempt("merge-base", self._ours, self._theirs)[1] if self._ours else b""
        base = found.decode().strip() or self._git("mktree")
        fields = self._git.names("diff-tree", "-r", "-z", "--no-renames", base, self._theirs, "--", *MERGED)
        rows = [summary[1:].split() for summary in fields[::2]]
        blobs = self._blobs({blob for row in rows for blob in row[2:4]})
        for path, (_, mode, old, new, _) in zip(fields[1::2], rows, strict=True):
            yield Difference(path, blobs.get(old), Entry(blobs.get(new), mode))

    def link_on(self, path: str) -> str | None:
        """The link in the source that this path is, or passes through."""
        names = accumulate(path.rstrip("/").split("/"), os.path.join)
        return next((name for name in names if os.path.islink(f"{self._source.root}/{name}")), None)

    def merge_text(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """Both sides' edits, or None if they touch the same lines or the file is not text."""
        names = [self._scratch / name for name in ("ours", "base", "theirs")]
        for name, content in zip(names, (ours, base, theirs), strict=True):
            name.write_bytes(content)
        status, merged = self._git.attempt("merge-file", "-p", *map(str, names), answers=range(256))
        return None if status else merged

    def prepare(self, files: Mapping[str, Entry], contested: Mapping[str, Entry]) -> str:
        """Store the merge commit in the target, and return it. No branch points at it yet.

        `git log -- FILE` hides one side of a merge whose file equals the other's. So the merge holds both
        versions of each `contested` file, and a commit on top of it restores the live one.
        """
        tree = self._tree(files)
        if self._behind() and tree == self._git("rev-parse", f"{self._theirs}^{{tree}}"):
            commit = self._theirs
        else:
            parents = [parent for parent in (self._ours, self._theirs) if parent]
            commit = self._git.commit_tree(self._tree({**files, **contested}), parents, "Merge another Home")
            if contested:
                commit = self._git.commit_tree(tree, [commit], "Keep this Home's side of each conflict live")
        pack = self._scratch / "new"
        wanted = "".join(f"{revision}\n" for revision in self._range(commit))
        name = self._git("pack-objects", "-q", "--revs", str(pack), stdin=wanted.encode())
        self._own("index-pack", "--stdin", stdin=Path(f"{pack}-{name}.pack").read_bytes())
        return commit

    def join(self, commit: str) -> None:
        """Move the branch to the prepared commit. What the user has staged stays staged."""
        old = self._ours or self._own("mktree")
        changed = set(self._own.names("diff-tree", "-r", "-z", "--name-only", old, commit))
        staged = self._own.names("diff-index", "--cached", "-z", "--name-only", old)
        self._own.reset(commit, sorted(changed.difference(staged)))
        self._own("update-ref", "-m", "cortexfs", "HEAD", commit, self._ours or "")

    def _view(self, home: Home, **environment: str) -> Git:
        """The target's repository over this Home's files, with the objects of both."""
        return Git(
            home.root,
            {
                "GIT_DIR": str(self._target.root / ".git"),
                "GIT_WORK_TREE": str(home.root),
                "GIT_OBJECT_DIRECTORY": str(self._scratch / "objects"),
                **environment,
            },
        )

    def _source_as_commit(self) -> str:
        """The source's HEAD, and on top of it whatever is not committed there. Always the same commit."""
        head = self._source_head()
        with self._view(self._source).scratch_index() as git:
            git("read-tree", head or "--empty")
            ignored = ["--exclude-per-directory=.gitignore", *(f"--exclude={each}" for each in _UNWANTED)]
            files = git.names("ls-files", "-z", "--cached", "--others", *ignored, "--", *MERGED)
            links = {name: self.link_on(name) for name in files}
            self.links = sorted({link for link in links.values() if link})
            files = [name for name in files if not links[name]]
            self.withheld = stage_clean(git, [name for name in files if name[-1] != "/"], self.secret_in)
            self.carried = {*files} - {*self.withheld}
            tree = git("write-tree")
        committed, moment = self._git("log", "-1", "--format=%T %ct", head).split() if head else ("", "0")
        if head and tree == committed:
            return head
        date = f"@{moment} +0000"
        dated = self._view(self._target, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        message = commit_text("Record edits that another Home had not committed")
        return dated("commit-tree", tree, *(("-p", head) if head else ()), stdin=message)

    def _source_head(self) -> str | None:
        """Read through a stand-in: a copy may have lost its empty `refs`, and the source is not written."""
        repository, stand_in = self._source.root / ".git", self._scratch / "source"
        if not repository.is_dir():
            return None
        stand_in.mkdir()
        for entry in repository.iterdir():
            if entry.name == "HEAD":  # Git takes a link here for the name of a branch.
                shutil.copyfile(entry, stand_in / entry.name)
            else:
                (stand_in / entry.name).symlink_to(entry)
        (stand_in / "refs").mkdir(exist_ok=True)
        return Git.pinned(self._source.root, stand_in).commit_of("HEAD")

    def _range(self, commit: str) -> list[str]:
        return [commit, f"^{self._ours}"] if self._ours else [commit]

    def _behind(self) -> bool:
        return (
            not self._ours
            or not self._git.attempt("merge-base", "--is-ancestor", self._ours, self._theirs)[0]
        )

    def _blobs(self, names: Iterable[str]) -> dict[str, bytes]:
        output = self._git.raw("cat-file", "--batch", stdin="".join(f"{name}\n" for name in names).encode())
        blobs, position = {}, 0
        while position < len(output):
            start = output.index(b"\n", position) + 1
            name, kind, *size = output[position:start].decode().split()
            position = start + int(size[0]) + 1 if size else start
            if kind == "blob":
                blobs[name] = output[start : position - 1]
        return blobs

    def _tree(self, files: Mapping[str, Entry]) -> str:
        present = {path: entry.content for path, entry in files.items() if entry.content is not None}
        for number, content in enumerate(present.values()):
            (self._scratch / str(number)).write_bytes(content)
        listing = "".join(f"{self._scratch / str(number)}\n" for number in range(len(present)))
        hashes = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=os.fsencode(listing))
        rows = [
            f"{files[path].mode} {blob}\t{path}" for path, blob in zip(present, hashes.split(), strict=True)
        ]
        with self._git.scratch_index() as git:
            git("read-tree", self._ours or "--empty")
            git.unstage({*files} - {*present})
            git("update-index", "--add", "--replace", "-z", "--index-info", stdin=nul_joined(rows))
            return git("write-tree")
