"""The editable files as lists and editors show them, and how each differs from the shipped one."""

import hashlib
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path
from typing import Any, Literal

from cortexfs.authoring.names import EditableKind, Ref
from cortexfs.authoring.usage import References, Usage
from cortexfs.authoring.validation import problems_in, validate_one
from cortexfs.config.defaults import stock_files
from cortexfs.config.library import Library
from cortexfs.config.problems import InvalidError, Problem, errors_in
from cortexfs.config.source import KINDS, Content
from cortexfs.errors import NotFoundError
from cortexfs.home.model import Shape

Origin = Literal["stock", "modified", "custom"]


class Entry(Shape, frozen=True):
    kind: EditableKind
    name: str
    origin: Origin
    description: str
    path: str
    valid: bool
    errors: tuple[Problem, ...]
    warnings: tuple[Problem, ...]


class Detail(Entry, frozen=True):
    text: str
    hash: str
    """Hand it back with a change, so that a save from a stale view is refused."""
    resolved: Any
    """As the engine runs it, with prompts read and the shell expanded. Null while it has errors."""
    references: References


def entries(library: Library) -> list[Entry]:
    stock = stock_files()
    refs = (Ref(kind, name) for kind in KINDS for name in library.source.names(kind))
    return [Entry(**_summary(library, ref, stock, problems_in(library, ref))) for ref in refs]


def detail(library: Library, ref: Ref) -> Detail:
    content = content_of(library, ref)
    verdict = validate_one(library, ref)
    return Detail(
        **_summary(library, ref, stock_files(), [*verdict.errors, *verdict.warnings]),
        text=as_text(content),
        hash=digest(content),
        resolved=_value(library, ref),
        references=Usage(library).references(ref),
    )


def content_of(library: Library, ref: Ref) -> bytes:
    content = library.source.read(ref.path)
    if isinstance(content, Problem):
        raise InvalidError(content)
    if content is None:
        raise (
            NotFoundError(f"There is no {ref.path}.")
            if ref.kind == "prompt"
            else library.not_found(ref.kind, ref.name)
        )
    return content


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def as_text(content: bytes) -> str:
    """For showing and editing, where even a file with undecodable bytes must open."""
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def stock_text(ref: Ref) -> str:
    if (file := stock_files().get(ref.path)) is None:
        raise NotFoundError(
            f"{ref} is custom: cortexfs ships no version of it. `git log` in the Home has its history."
        )
    return as_text(file.read_bytes())


def differences(library: Library, ref: Ref | None) -> Iterator[tuple[Ref, str]]:
    """Unified diffs from the shipped files: of one file and those it is made from, or of all."""
    stock = stock_files()
    paths = sorted(stock)
    if ref:
        stock_text(ref)
        paths = [ref.path] if ref.kind == "prompt" else list(library.load(ref.kind, ref.name).files)
    for path in paths:
        content, changed = library.source.read(path), Ref.at(path)
        if changed and _origin(content, stock.get(path)) == "modified":
            theirs = as_text(content) if isinstance(content, bytes) else ""
            lines = unified_diff(
                stock_text(changed).splitlines(), theirs.splitlines(), f"stock/{path}", path, lineterm=""
            )
            yield changed, "\n".join(lines)


def _summary(library: Library, ref: Ref, stock: dict[str, Path], problems: list[Problem]) -> dict[str, Any]:
    value, errors = _value(library, ref), errors_in(problems)
    return {
        "kind": ref.kind,
        "name": ref.name,
        "origin": _origin(library.source.read(ref.path), stock.get(ref.path)),
        "description": value.description if value else "",
        "path": ref.path,
        "valid": not errors,
        "errors": errors,
        "warnings": tuple(problem for problem in problems if problem.severity == "warning"),
    }


def _value(library: Library, ref: Ref) -> Any:
    return None if ref.kind == "prompt" else library.load(ref.kind, ref.name).value


def _origin(content: Content, stock: Path | None) -> Origin:
    if stock is None:
        return "custom"
    same = isinstance(content, bytes) and as_text(content) == as_text(stock.read_bytes())
    return "stock" if same else "modified"
