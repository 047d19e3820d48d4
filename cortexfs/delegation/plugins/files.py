"""A plugin's folder: its manifest, its generation, and the user's approval of that generation."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cortexfs.delegation.plugins import MANIFEST
from cortexfs.errors import ConflictError, CortexError, DamageError, NotFoundError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Model, Shape, to_json
from cortexfs.home.paths import Home

MAX_FILES, MAX_BYTES = 10_000, 256 << 20
NOT_CONTENT = frozenset({".git", "__pycache__", ".DS_Store"})


class Permissions(Model, frozen=True, forbid_unknown_fields=True):
    delegate: tuple[str, ...] = msgspec.field(default=(), name="task.delegate")
    """The agents that the plugin may launch."""


class Manifest(Model, frozen=True):
    module: str = "plugin.py"
    version: str | None = None
    description: str = ""
    permissions: Permissions = Permissions()


class PluginRow(Shape, frozen=True):
    id: str
    generation: str
    approved: bool
    description: str
    delegate: tuple[str, ...]


@dataclass(frozen=True)
class PluginFiles:
    id: str
    generation: str
    """A hash of every file in the folder."""
    manifest: Manifest
    code: bytes
    """The module, as it was when the hash was taken."""


def read_plugin(home: Home, id: str) -> PluginFiles:
    folder = home.plugins / id
    if folder.name != id or id.startswith(".") or not (folder / MANIFEST).is_file():
        raise NotFoundError(f"There is no plugin {id}: {folder / MANIFEST} does not exist.")
    files = _contents(folder)
    try:
        manifest = msgspec.json.decode(files[MANIFEST].decode("utf-8-sig"), type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CortexError(f"{folder / MANIFEST}: {error}") from error
    if (module := os.path.normpath(manifest.module)) not in files:
        raise CortexError(
            f"{folder / MANIFEST} names the module {manifest.module}, which is not in the plugin."
        )
    listing = msgspec.json.encode({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})
    return PluginFiles(id, hashlib.sha256(listing).hexdigest()[:32], manifest, files[module])


def list_plugins(home: Home) -> list[PluginRow]:
    """The plugins that have code. One with only skills needs no approval."""
    return [
        _row(home, read_plugin(home, file.parent.name))
        for file in sorted(home.plugins.glob(f"[!.]*/{MANIFEST}"))
    ]


def is_approved(home: Home, plugin: PluginFiles) -> bool:
    return _approvals(home).get(plugin.id) == plugin.generation


def approve(home: Home, id: str, generation: str) -> PluginRow:
    """Approve the generation that the user was shown, and with it the manifest's `task.delegate`."""
    plugin = read_plugin(home, id)
    if plugin.generation != generation:
        raise ConflictError(
            f"The plugin {id} has changed: it is now generation {plugin.generation}. Look again."
        )
    _record(home, id, generation)
    return _row(home, plugin)


def revoke(home: Home, id: str) -> PluginRow:
    plugin = read_plugin(home, id)
    _record(home, id, None)
    return _row(home, plugin)


def _row(home: Home, plugin: PluginFiles) -> PluginRow:
    manifest = plugin.manifest
    return PluginRow(
        plugin.id,
        plugin.generation,
        is_approved(home, plugin),
        manifest.description,
        manifest.permissions.delegate,
    )


def _contents(folder: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    size = 0
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_file() and not NOT_CONTENT.intersection(name.parts):
            size += path.stat().st_size
            if size > MAX_BYTES or len(files) >= MAX_FILES:
                raise CortexError(f"{folder} has more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB.")
            files[name.as_posix()] = path.read_bytes()
    return dict(sorted(files.items()))


def _file(home: Home) -> Path:
    return home.meta / "plugin-approvals.json"


def _approvals(home: Home) -> dict[str, str]:
    try:
        return msgspec.json.decode(_file(home).read_bytes(), type=dict[str, str])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise DamageError(
            f"{_file(home)} is damaged ({error}). Delete it, and approve the plugins again."
        ) from error


def _record(home: Home, id: str, generation: str | None) -> None:
    with short_lock(home, "plugins"):
        approvals = {name: value for name, value in {**_approvals(home), id: generation}.items() if value}
        make_folder(home.meta)
        replace_file(_file(home), to_json(approvals, indent=2))
