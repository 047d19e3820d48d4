"""What a run was observed to run on. It is evidence, not an image from which the run could be rebuilt.

This is on the path of every run, so it reads Git's files and starts no process.
"""

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any, cast

import msgspec

from cortexfs.config.documents import Document
from cortexfs.config.problems import InvalidError
from cortexfs.config.snapshot import Snapshot
from cortexfs.config.source import read_content, to_text
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.tools.safety.repository import Repository
from cortexfs.version import VERSION

_MANIFESTS = ("plugin.json", ".claude-plugin/plugin.json")
_OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"


class GitState(Model, frozen=True):
    commit: str | None = None
    branch: str | None = None
    index: str | None = None
    """The checksum that ends the index file. Equal values mean that the same content was staged."""


class PluginVersion(Model, frozen=True):
    name: str
    version: str | None = None
    manifest: dict[str, Any] | None = None
    manifest_sha256: str | None = None


class Provenance(Model, frozen=True):
    version: str
    python: str
    platform: str
    commit: str | None = None
    """Of cortexfs itself, when it runs from a checkout or was installed from Git."""
    home: GitState | None = None
    workspace: GitState | None = None
    plugins: tuple[PluginVersion, ...] = ()


class RunSnapshot(Model, frozen=True):
    """What `RunStarted.snapshot` refers to."""

    configuration: Snapshot
    provenance: Provenance


def take_snapshot(home: Home, configuration: Snapshot, workspace: Path | None) -> RunSnapshot:
    """The account of a run that starts now, to keep in its record."""
    provenance = Provenance(
        version=VERSION,
        python=sys.version.split()[0],
        platform=sys.platform,
        commit=_own_commit(),
        home=_git_state(home.root),
        workspace=_git_state(workspace) if workspace else None,
        plugins=tuple(_plugin(folder) for folder in sorted(home.plugins.glob("[!.]*")) if folder.is_dir()),
    )
    return RunSnapshot(configuration, provenance)


def _own_commit() -> str | None:
    around = Path(__file__).parents[2]
    if (around / "pyproject.toml").exists() and (state := _git_state(around)):
        return state.commit
    origin = around / f"cortexfs-{VERSION}.dist-info" / "direct_url.json"
    said = msgspec.json.decode(origin.read_bytes()) if origin.exists() else {}
    return cast(str | None, said.get("vcs_info", {}).get("commit_id"))


def _git_state(folder: Path) -> GitState | None:
    """None outside Git, and for a repository that cannot be read: a run needs neither."""
    try:
        if (repository := Repository.around(folder)) is None:
            return None
        branch = repository.branch
        return GitState(
            _commit(repository), branch and branch.removeprefix("refs/heads/"), _index(repository)
        )
    except OSError:
        return None


def _commit(repository: Repository) -> str | None:
    branch = repository.branch
    loose = repository.common / branch if branch else repository.private / "HEAD"
    if loose.is_file():
        found = re.fullmatch(rf"({_OBJECT_ID})\s*", loose.read_text(errors="replace"))
    elif branch and (packed := repository.common / "packed-refs").is_file():
        found = re.search(rf"(?m)^({_OBJECT_ID}) {re.escape(branch)}$", packed.read_text(errors="replace"))
    else:
        found = None
    return found[1] if found else None


def _index(repository: Repository) -> str | None:
    index = repository.private / "index"
    if not index.is_file():
        return None
    with index.open("rb") as file:
        file.seek(-20, os.SEEK_END)
        checksum = file.read()
    # With `index.skipHash`, Git writes zeros.
    return checksum.hex() if any(checksum) else None


def _plugin(folder: Path) -> PluginVersion:
    for name in _MANIFESTS:
        if isinstance(content := read_content(folder / name, name), bytes):
            digest = hashlib.sha256(content).hexdigest()
            try:
                manifest = Document(name, to_text(content, name), []).data
            except InvalidError:
                return PluginVersion(folder.name, manifest_sha256=digest)
            return PluginVersion(folder.name, str(manifest.get("version") or "") or None, manifest, digest)
    return PluginVersion(folder.name)
