"""A Home comes into being on first use."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from cortexfs.errors import CortexError, DamageError
from cortexfs.home.files import make_folder, replace_file, sync_folder
from cortexfs.home.git import Git
from cortexfs.home.history import History
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Shape, to_json
from cortexfs.home.paths import Home

FORMAT = 1
VERSIONED = ("home.json", ".gitignore", "config", "prompts", "plugins", "hooks", "context")
IGNORED = (
    "/data/",
    "/tmp/",
    "/run/",
    "*.local.json",
    ".env",
    ".env.*",
    "*.key",
    "*.pem",
    ".*.tmp",
    "*.sw[a-p]",
    "*~",
    ".#*",
    ".DS_Store",
    "__pycache__/",
)


class Marker(Shape, frozen=True):
    format: int


def ensure_home(
    home: Home, populate: Callable[[Home], object], secret_in: Callable[[bytes], str | None]
) -> bool:
    """Make the Home usable, and say whether it had to be created.

    `populate` adds a new Home's first files. After a kill it runs again, so it must keep what is there.
    """
    try:
        if _is_ready(home):
            return False
        _refuse_foreign(home)
        make_folder(home.root.parent)
        home.root.mkdir(mode=0o700, exist_ok=True)
        with short_lock(home, "create"):
            if _is_ready(home):
                return False
            _create(home, populate, History(home, secret_in))
    except OSError as error:
        raise CortexError(f"{home.root} cannot be used as a Home: {error}") from error
    return True


def check_format(home: Home) -> None:
    """Refuse a Home that this version cannot read, without touching it."""
    try:
        marker = msgspec.json.decode(home.marker.read_text("utf-8-sig"), type=Marker)
    except (FileNotFoundError, NotADirectoryError):
        raise CortexError(f"{home.root} is not a cortexfs Home: it has no home.json.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamageError(
            f"{home.marker} is damaged: {error}. `git checkout home.json` in the Home restores it."
        ) from error
    if marker.format > FORMAT:
        raise CortexError(
            f"The Home {home.root} has format {marker.format}, and this cortexfs reads format {FORMAT}. "
            "Upgrade cortexfs. Nothing was changed."
        )


def ignore(home: Home, patterns: Iterable[bytes]) -> bool:
    """Add the lines that the Home's `.gitignore` lacks, and say whether there were any."""
    path = (home.root / ".gitignore").resolve()
    lines = path.read_bytes().splitlines() if path.exists() else []
    if added := [pattern for pattern in patterns if pattern not in lines]:
        replace_file(path, b"\n".join(lines + added) + b"\n")
    return bool(added)


def _unfinished(home: Home) -> Path:
    """Exists from the first write of a creation to the last."""
    return home.run / "creating"


def _is_ready(home: Home) -> bool:
    if not home.marker.exists():
        return False
    check_format(home)
    return (home.root / ".git").exists() and not _unfinished(home).exists()


def _refuse_foreign(home: Home) -> None:
    names = {path.name for path in home.root.iterdir()} if home.root.exists() else set()
    other_repository = ".git" in names and not names <= {".git", "README.md", "run", *VERSIONED}
    # The order matters: a creation in another process writes the marker before it ends.
    if ("data" in names or other_repository) and not _unfinished(home).exists() and not home.marker.exists():
        raise CortexError(
            f"{home.root} holds another tool's files and no home.json, so it was left alone. "
            "Choose another folder with --home or CORTEX_HOME; "
            "`cortexfs init --from` copies definitions and tasks from a cortex-agent Home."
        )


def _create(home: Home, populate: Callable[[Home], object], history: History) -> None:
    replace_file(_unfinished(home), b"")
    _init_repository(home)
    ignore(home, map(str.encode, IGNORED))
    populate(home)
    if not home.marker.exists():
        replace_file(home.marker, to_json(Marker(FORMAT), indent=2) + b"\n")
    history.commit_blocking([home.root / name for name in VERSIONED], "Create the Home")
    _unfinished(home).unlink()
    sync_folder(home.root.parent)


def _init_repository(home: Home) -> None:
    if (home.root / ".git").exists():
        return
    # Built aside and renamed, because a half-made `.git` can be neither used nor finished.
    draft = home.run / "repository"
    if draft.exists():
        shutil.rmtree(draft)
    Git(home.run)("init", "-q", "--initial-branch=main", draft.name)
    (draft / ".git").rename(home.root / ".git")
    draft.rmdir()
