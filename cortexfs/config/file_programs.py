"""The language servers and formatters that an entry in settings can turn on by name alone."""

from types import MappingProxyType
from typing import Literal

from cortexfs.config.settings import FileProgram

Role = Literal["lsp", "formatter"]

_PYTHON = ".py .pyi"
_SCRIPT = ".ts .tsx .js .jsx .mjs .cjs"
_C = ".c .h .cc .cpp .hpp"
_BUILT_IN = MappingProxyType(
    {
        ("lsp", "ruff"): ("ruff server", _PYTHON),
        ("lsp", "pyright"): ("pyright-langserver --stdio", _PYTHON),
        ("lsp", "pylsp"): ("pylsp", _PYTHON),
        ("lsp", "typescript"): ("typescript-language-server --stdio", _SCRIPT),
        ("lsp", "gopls"): ("gopls", ".go"),
        ("lsp", "rust-analyzer"): ("rust-analyzer", ".rs"),
        ("lsp", "clangd"): ("clangd", _C),
        ("formatter", "ruff"): ("ruff format --no-cache $FILE", _PYTHON),
        ("formatter", "black"): ("black --quiet $FILE", _PYTHON),
        ("formatter", "prettier"): ("prettier --write $FILE", f"{_SCRIPT} .css .html"),
        ("formatter", "gofmt"): ("gofmt -w $FILE", ".go"),
        ("formatter", "rustfmt"): ("rustfmt $FILE", ".rs"),
        ("formatter", "clang-format"): ("clang-format -i $FILE", _C),
    }
)


def completed(role: Role, name: str, entry: FileProgram) -> FileProgram:
    """The entry, with what it leaves out taken from the built-in program of that name, if there is one."""
    command, extensions = _BUILT_IN.get((role, name), ("", ""))
    return FileProgram(
        entry.disabled,
        entry.command or tuple(command.split()),
        entry.extensions or tuple(extensions.split()),
        entry.env,
    )


def shortcoming(role: Role, name: str, entry: FileProgram) -> str | None:
    program = completed(role, name, entry)
    if entry.disabled or (program.command and program.extensions):
        return None
    known = ", ".join(known for kind, known in _BUILT_IN if kind == role)
    return f'needs "command" and "extensions", since it is not one of the built-in ones: {known}'
