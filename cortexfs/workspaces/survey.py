"""What undo must know about a workspace and a Git tree cannot say. It is stored as a blob beside the tree."""

import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path

import msgspec

from cortexfs.home.git import Git
from cortexfs.workspaces.listing import Statuses, folders_of, status_of
from cortexfs.workspaces.store import fingerprint

_OPEN_TO_ALL = stat.S_IRGRP | stat.S_IROTH


class Survey(msgspec.Struct, frozen=True):
    ignored: list[tuple[str, str]] = []
    """What the snapshot does not cover, with its fingerprint. A folder's name ends in a slash."""
    private: dict[str, int] = {}
    """The permissions of the files and folders that not everybody may read."""


def record_survey(store: Git, folder: Path, covered: Statuses) -> str | None:
    """The blob's id, or None if there is nothing to say."""
    folders = folders_of(covered)
    parents = ("", *(f"{name}/" for name in folders))
    beside = {parent + name for parent in parents for name in _names_in(folder / parent)} - {".git"}
    ignored = [
        (name + "/" * stat.S_ISDIR(status.st_mode), fingerprint(status))
        for name in beside - covered.keys() - folders
        if (status := status_of(folder, name))
    ]
    statuses = covered | {name: status for name in folders if (status := status_of(folder, name))}
    private = {
        name: stat.S_IMODE(status.st_mode)
        for name, status in statuses.items()
        if status.st_mode & _OPEN_TO_ALL != _OPEN_TO_ALL
    }
    if not (ignored or private):
        return None
    # Unlike msgspec, this encoder takes names that are not UTF-8.
    text = json.dumps({"ignored": sorted(ignored), "private": private}, sort_keys=True)
    return store("hash-object", "-w", "--stdin", stdin=text.encode())


def read_surveys(store: Git, blobs: Iterable[str]) -> Survey:
    """As one, oldest first. An export leaves them behind, since they describe one machine's disk."""
    ignored: list[tuple[str, str]] = []
    private: dict[str, int] = {}
    for blob in dict.fromkeys(blobs):
        if store.attempt("cat-file", "-e", blob)[0] == 0:
            survey = msgspec.convert(json.loads(store.raw("cat-file", "blob", blob)), Survey)
            ignored += survey.ignored
            private = survey.private | private
    return Survey(ignored, private)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # Gone since it was listed, or closed.
        return []
