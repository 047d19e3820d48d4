"""The versions that a merge put beside live files, and taking them in."""

from pathlib import Path

from cortexfs.archive import copying
from cortexfs.archive.merging.decisions import INCOMING
from cortexfs.archive.merging.histories import MERGED
from cortexfs.config.library import Library
from cortexfs.config.source import Source
from cortexfs.errors import ConflictError, NotFoundError
from cortexfs.home.history import History, either
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home


class Offer(Shape, frozen=True):
    path: str
    incoming: str


def offers(home: Home) -> list[Offer]:
    names = (name for top in MERGED for name in copying.walk(str(home.root), inside=f"{top}/", links=False))
    return [Offer(INCOMING.sub("", name), name) for name in names if INCOMING.search(name)]


def accept(home: Home, paths: list[str]) -> list[Offer]:
    """Each path names a live file or one incoming version of it. What is replaced stays in Git's history."""
    waiting = offers(home)
    chosen = list(dict.fromkeys(_choose(home, waiting, path) for path in paths))
    before = Library(Source(home))
    after = Library(Source(home, {offer.path: before.source.read(offer.incoming) for offer in chosen}))
    secret_in = either(before.secret_in, after.secret_in)
    for live in (home.root / offer.path for offer in chosen):
        if live.is_file() and (secret := secret_in(live.read_bytes())):
            raise ConflictError(
                f"{live} holds a secret ({secret}), so Git cannot keep it and nothing was replaced. "
                "Move it away, and accept again."
            )
    history = History(home, secret_in)
    files = [Path(name) for offer in chosen for name in (offer.path, offer.incoming)]
    if not history.commit_blocking(files, "Save files before they are replaced"):
        raise ConflictError("The present versions could not be committed to Git, so nothing was replaced.")
    for offer in chosen:
        (home.root / offer.incoming).replace((home.root / offer.path).resolve())
    history.commit_blocking(files, "Accept another Home's versions")
    return chosen


def _choose(home: Home, waiting: list[Offer], path: str) -> Offer:
    names = (path, str(Path(path).absolute()).removeprefix(f"{home.root}/"))
    found = [offer for offer in waiting if offer.path in names or offer.incoming in names]
    if len(found) > 1:
        raise ConflictError(
            f"{path} has several versions. Name {' or '.join(each.incoming for each in found)}."
        )
    if not found:
        raise NotFoundError(f"No other version of {path} is waiting. `cortexfs data accept` lists them.")
    return found[0]
