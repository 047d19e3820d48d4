"""`config/thread-templates.json`, which holds every definition in one file, and its move into folders."""

import os
from pathlib import Path
from typing import Any

import msgspec

from cortexfs.config.documents import Document
from cortexfs.config.problems import InvalidError
from cortexfs.config.source import (
    DEFINITIONS,
    KINDS,
    NAME_RULE,
    Source,
    is_name,
    path_of,
    read_content,
    to_text,
)
from cortexfs.home.files import make_folder, replace_file, sync_folder
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home

SINGLE_FILE = f"{DEFINITIONS}.json"


class SingleFile(Model, frozen=True):
    agents: dict[str, dict[str, Any]] = {}
    templates: dict[str, dict[str, Any]] = {}
    shells: dict[str, dict[str, Any]] = {}


def open_source(home: Home) -> Source:
    return Source(home, split_single_file(home))


def split_single_file(home: Home) -> dict[str, bytes]:
    """The files that the single file stands for. It counts only while there is no folder of definitions."""
    if home.definitions.exists() or (content := read_content(home.root / SINGLE_FILE, SINGLE_FILE)) is None:
        return {}
    document = Document(SINGLE_FILE, to_text(content, SINGLE_FILE), [])
    file = document.decode(SingleFile, "refuse_typos")
    commented = msgspec.json.decode(document.text)
    files = {}
    for kind, group in zip(KINDS, (file.agents, file.templates, file.shells), strict=True):
        for name in group:
            if not is_name(name):
                raise InvalidError(document.problem((f"{kind}s", name), NAME_RULE))
            body = commented[f"{kind}s"][name]
            files[path_of(kind, name)] = (
                to_json({"name": name, **body} if kind == "agent" else body, indent=2) + b"\n"
            )
    return files


def migrate(home: Home) -> list[Path]:
    """Split the single file into the folder, which appears whole or not at all. The file is kept, renamed."""
    files = split_single_file(home)
    if not files:
        return []
    draft = home.config / f".thread-templates.{os.urandom(4).hex()}.tmp"
    for path, data in files.items():
        target = draft / path.removeprefix(f"{DEFINITIONS}/")
        make_folder(target.parent)
        replace_file(target, data)
    draft.rename(home.definitions)
    backup = home.root / f"{SINGLE_FILE}.migrated-bak"
    while backup.exists():
        backup = backup.with_name(f"{backup.name}.1")
    (home.root / SINGLE_FILE).rename(backup)
    sync_folder(home.config)
    return [home.root / SINGLE_FILE, backup, *(home.root / path for path in files)]
