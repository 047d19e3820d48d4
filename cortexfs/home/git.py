"""Git as we run it: no hooks, no prompts, no need for an identity, and writes that reach the disk."""

import os
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.home.scratch import Scratch

SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=all",
    "core.quotePath=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
ENVIRONMENT = {
    "GIT_AUTHOR_NAME": "cortexfs",
    "GIT_AUTHOR_EMAIL": "cortexfs@localhost",
    "GIT_COMMITTER_NAME": "cortexfs",
    "GIT_COMMITTER_EMAIL": "cortexfs@localhost",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TEMPLATE_DIR": "",
    "GIT_TERMINAL_PROMPT": "0",
}
# Set when we are started from a Git hook or alias, where they point at somebody else's repository.
REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
PATHS_PER_COMMAND = 400
"""So many of the longest paths fit a command line, on Linux and on macOS."""


class GitError(CortexError):
    """Git refused or failed. The message carries its own words."""


class GitKilledError(GitError):
    """A signal ended Git, which may have left its `.lock` files."""


class Git:
    """Blocking calls in one folder. Async code makes them from a worker thread."""

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self._environment = dict(environment or {})

    @classmethod
    def pinned(cls, folder: Path, git_dir: Path) -> "Git":
        """Use this repository, whatever Git would discover from the folder."""
        return cls(folder, {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(folder)})

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(self.raw(*arguments, stdin=stdin)).removesuffix("\n")

    def names(self, *arguments: str, timeout: float | None = None) -> list[str]:
        """The fields that a command prints under `-z`."""
        return os.fsdecode(self.raw(*arguments, timeout=timeout)).split("\0")[:-1]

    def commit_of(self, revision: str) -> str | None:
        _, output = self.attempt("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return output.decode().strip() or None

    def ignores(self, path: Path) -> bool:
        # This one command refuses literal pathspecs.
        git = Git(self.folder, self._environment | {"GIT_LITERAL_PATHSPECS": "0"})
        return git.attempt("check-ignore", "-q", str(path))[0] == 0

    def raw(self, *arguments: str, stdin: bytes = b"", timeout: float | None = None) -> bytes:
        return self.attempt(*arguments, stdin=stdin, timeout=timeout, answers=(0,))[1]

    def attempt(
        self,
        *arguments: str,
        stdin: bytes = b"",
        timeout: float | None = None,
        answers: Iterable[int] = (0, 1),
    ) -> tuple[int, bytes]:
        """The exit status and output of a command for which a status in `answers` is no failure."""
        try:
            import git
        except ImportError as error:  # GitPython looks for the program as it loads.
            raise GitError("Git was not found on PATH. Install Git 2.38 or newer.") from error
        try:
            with tempfile.TemporaryFile() as source:
                source.write(stdin)
                source.seek(0)
                status, output, complaint = git.Git(self.folder).execute(
                    self._command(arguments),
                    istream=source,
                    env=ENVIRONMENT | self._environment,
                    kill_after_timeout=timeout,
                    start_new_session=True,  # Ctrl-C is for us, and must not cut a write short.
                    with_extended_output=True,
                    with_exceptions=False,
                    stdout_as_string=False,
                    strip_newline_in_stdout=False,
                )
        except (git.GitError, OSError) as error:
            raise GitError(f"Git could not run in {self.folder}: {error}") from error
        if status not in answers:
            cause = complaint.strip() or output.decode(errors="replace").strip() or f"status {status}"
            kind = GitKilledError if status < 0 else GitError
            raise kind(f"git {arguments[0]} failed in {self.folder}: {cause}")
        return status, output

    def _command(self, arguments: Iterable[str]) -> list[str]:
        stray = [name for name in REDIRECTIONS if name in os.environ and name not in self._environment]
        cleaner = ["env", *(part for name in stray for part in ("-u", name))] if stray else []
        settings = [part for setting in SETTINGS for part in ("-c", setting)]
        # `-C` fails on a folder that is gone, where GitPython would fall back to the current one.
        return [*cleaner, "git", "-C", str(self.folder), *settings, *arguments]

    def with_index(self, index: Path) -> "Git":
        return Git(self.folder, self._environment | {"GIT_INDEX_FILE": str(index)})

    def over(self, folder: Path) -> "Git":
        """The same pinned repository and index, with another folder's files."""
        return Git(folder, self._environment | {"GIT_WORK_TREE": str(folder)})

    @contextmanager
    def scratch_index(self) -> Iterator["Git"]:
        """The same repository with an empty index. The real one is neither locked nor changed."""
        with Scratch() as folder:
            yield self.with_index(folder / "index")

    def stage(self, names: Iterable[str]) -> None:
        """Give these paths in the index the content that they have on disk, or remove them."""
        if listing := nul_joined(names):
            self("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=listing)

    def unstage(self, names: Iterable[str]) -> None:
        """Remove these paths from the index, whatever is on disk."""
        if listing := nul_joined(names):
            self("update-index", "--force-remove", "-z", "--stdin", stdin=listing)

    def reset(self, source: str, paths: Sequence[str]) -> None:
        """Give these paths in the index the content that they have in `source`."""
        for start in range(0, len(paths), PATHS_PER_COMMAND):
            self("reset", "-q", source, "--", *paths[start : start + PATHS_PER_COMMAND])

    def is_busy(self) -> bool:
        """Whether any Git process works in this folder, and so may hold one of its `.lock` files."""
        import psutil

        folder = self.folder.resolve()
        gits = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "git")
        with suppress(psutil.NoSuchProcess):
            return any(Path(each.as_dict(["cwd"])["cwd"] or "/").is_relative_to(folder) for each in gits)
        return self.is_busy()  # One ended as we looked.

    def commit_tree(self, tree: str, parents: Iterable[str], message: str) -> str:
        options = [part for parent in parents for part in ("-p", parent)]
        return self("commit-tree", tree, *options, stdin=commit_text(message))


def end_running_gits(grace: float) -> None:
    """For a process that is about to leave. Each Git has a session of its own, and would outlive it.

    A write that is nearly done may finish. SIGTERM lets the others remove their `.lock` files.
    """
    import psutil

    def running() -> Iterator[int]:
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if child.name() == "git" and child.status() != psutil.STATUS_ZOMBIE:
                    yield child.pid

    deadline = time.monotonic() + grace
    while any(running()) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in running():
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGTERM)


def commit_text(message: str) -> bytes:
    """A message without the control characters that Git refuses or `git log` would send to a terminal."""
    kept = "".join(c if c.isprintable() or c in "\n\t" else " " for c in message)
    return kept.strip().encode() + b"\n"


def nul_joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def from_the_root(workspace: Path) -> list[Path]:
    """The folders from the repository's root down to the workspace. Outside Git, the workspace alone."""
    folders = [workspace, *workspace.parents]
    depth = next((depth for depth, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return folders[depth::-1]
