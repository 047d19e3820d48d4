"""`file:` prompts: finding the file, following `extends`, and filling in blocks and variables."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

from cortexfs.config.builders.prompt_syntax import PromptFile, Section, Span, parse, split, unread_syntax
from cortexfs.config.documents import Document
from cortexfs.config.problems import FieldPath, InvalidError, Problem, suggestion
from cortexfs.config.reading import Reading
from cortexfs.config.source import MAX_FILE_BYTES, Source
from cortexfs.config.variables import Flaw, directive_flaws, step_prompt_flaws

FOLDERS = {
    "directive": "prompts/directives",
    "systemPrompt": "prompts/systemPrompts",
    "promptTemplate": "prompts/promptTemplates",
}
_STEP_PROMPTS = FOLDERS["promptTemplate"] + "/"
_MAX_CHAIN = 16
_MAX_DEPTH = 64


def resolve_prompt(reading: Reading, document: Document, at: FieldPath, written: str) -> str:
    """The text of the prompt field at `at`. Its `{{variables}}` are left for the engine."""
    field = str(at[-1])
    flaws = step_prompt_flaws if field == "promptTemplate" else directive_flaws
    if not written.startswith("file:"):
        if re.fullmatch(r"(?i)(file ?: ?)?[\w./-]+\.md", written):
            name = written.rpartition(":")[2].strip()
            document.report(
                at, f'this is taken as the text itself; for the file, write "file:{name}"', "warning"
            )
        for tag, message, severity in flaws(written):
            document.report(at, f"{tag} {message}", severity)
        return written
    name = written.removeprefix("file:").strip()
    path = _inside_prompts(FOLDERS[field], name)
    if path is None:
        document.report(at, f'"{name}" lies outside prompts/; move the file to {FOLDERS[field]}/')
        return ""
    if (text := load_prompt(reading, path, flaws)) is None:
        names = sorted(file.name for file in (reading.source.home.root / FOLDERS[field]).glob("*.md"))
        document.report(at, f"{path} does not exist{suggestion(name, names)}")
    elif not text:
        document.report(at, f"{path} gives no text, so this field has no effect", "warning")
    else:
        reading.problems.extend(unread_syntax(path, reading.text(path) or "", text))
    return text or ""


def load_prompt(reading: Reading, path: str, flaws: Callable[[str], Iterable[Flaw]]) -> str | None:
    """The expanded text of a prompt file, or None when there is no such file."""
    if (text := reading.text(path)) is None:
        return None
    chain = [split(path, text)]
    while base := (chain[-1].variables or {}).get("extends"):
        chain.append(_base(reading, chain, base))
    if chain[0].variables is not None:
        text = _Expansion(chain, reading.problems).text()
    reading.problems.extend(_located(flaw, chain) for flaw in dict.fromkeys(flaws(text)))
    return text.strip()


def prompt_problems(source: Source, path: str) -> list[Problem]:
    """What is wrong with a prompt file in itself."""
    reading = Reading(source)
    try:
        # Its folder says how it is used. Elsewhere, only the agent that names it does.
        load_prompt(reading, path, step_prompt_flaws if path.startswith(_STEP_PROMPTS) else lambda _: ())
    except InvalidError as error:
        return list(error.problems)
    return reading.problems


def _located(flaw: Flaw, chain: list[PromptFile]) -> Problem:
    """In the file that has the tag, and at its line if it stands there once."""
    tag, message, severity = flaw
    file = next((file for file in chain if tag in file.body), chain[0])
    line = file.first_line + file.body.count("\n", 0, file.body.find(tag))
    return Problem(severity, file.path, f"{tag} {message}", line if file.body.count(tag) == 1 else None)


def _inside_prompts(folder: str, name: str) -> str | None:
    path = posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))
    return path if path.startswith("prompts/") and path.isprintable() else None


def _base(reading: Reading, chain: list[PromptFile], name: str) -> PromptFile:
    child = chain[-1].path

    def refusal(message: str) -> InvalidError:
        lines = (reading.text(child) or "").split("\n")
        line = next((number for number, text in enumerate(lines, 1) if text.startswith("extends")), None)
        return InvalidError(Problem("error", child, message, line, "extends"))

    if len(chain) >= _MAX_CHAIN:
        raise refusal(f"more than {_MAX_CHAIN} files extend one another")
    folders = ("/".join([*child.split("/")[:2], "templates"]), posixpath.dirname(child))
    places = list(dict.fromkeys(path for folder in folders if (path := _inside_prompts(folder, name))))
    for path in places:
        if (text := reading.text(path)) is not None:
            visited = [file.path for file in chain]
            if path in visited:
                raise refusal("these files extend one another in a cycle: " + " → ".join([*visited, path]))
            return split(path, text)
    raise refusal(f"there is no {' and no '.join(places)}" if places else f'"{name}" lies outside prompts/')


class _Expansion:
    """The last file of a chain, with the fills and variables of those that extend it. The nearest wins."""

    def __init__(self, chain: list[PromptFile], problems: list[Problem]) -> None:
        self._path = chain[0].path
        self._problems = problems
        self._room = MAX_FILE_BYTES
        self._variables = {
            key: value for file in chain[::-1] for key, value in (file.variables or {}).items()
        }
        trees = [parse(file) for file in chain]
        self._base = trees.pop()
        self._fills = {fill.name: fill for tree in trees[::-1] for fill in self._fills_in(tree)}
        blocks = sorted({name for tree in (*trees, self._base) for name in _block_names(tree)})
        for name, fill in self._fills.items():
            if name not in blocks:
                self._warn(
                    fill, f"no @block({name}) exists, so this text is unused{suggestion(name, blocks)}"
                )

    def text(self) -> str:
        return "".join(self._expand(self._base, ()))

    def _fills_in(self, nodes: list[Span | Section]) -> Iterator[Section]:
        for node in nodes:
            if isinstance(node, Section) and node.kind == "fill":
                yield node
            elif isinstance(node, Section) and node.kind == "if":
                yield from self._fills_in(node.body if self._holds(node.name) else [])
            elif isinstance(node, Section) or node.text.strip():
                self._warn(node, "text outside @fill is unused in a file that extends another")

    def _expand(self, nodes: list[Span | Section], within: tuple[str, ...]) -> Iterator[str]:
        for node in nodes:
            self._spend(32 + (len(node.text) if isinstance(node, Span) else 0))
            if isinstance(node, Span):
                yield self._interpolate(node)
            elif len(within) > _MAX_DEPTH:
                raise InvalidError(Problem("error", node.file, "blocks are nested too deeply", node.line))
            elif node.kind == "fill":
                self._warn(node, "@fill is unused here; it belongs in a file with `extends`")
            elif node.kind == "block":
                # A fill may declare the block that it fills once more; that one keeps its own text.
                filled = node if node.name in within else self._fills.get(node.name, node)
                yield from self._expand(filled.body, (*within, node.name))
            elif self._holds(node.name):
                yield from self._expand(node.body, (*within, ""))

    def _holds(self, test: str) -> bool:
        return bool(self._variables.get(test.removeprefix("!"))) != test.startswith("!")

    def _interpolate(self, span: Span) -> str:
        def value(match: re.Match[str]) -> str:
            name, default = match.group(1, 2)
            if default is None and name not in self._variables:
                self._spend(len(span.text))
                here = Span(span.file, span.line + span.text.count("\n", 0, match.start()), "")
                self._warn(here, f"${{{name}}} is not set for {self._path}, so it is left empty")
            text = self._variables.get(name) or default or ""
            self._spend(len(text))
            return text

        return re.sub(r"\$\{([\w-]+)(?::-([^}]{0,4000}))?\}", value, span.text)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise InvalidError(
                Problem("error", self._path, f"it expands to more than {MAX_FILE_BYTES >> 20} MiB")
            )

    def _warn(self, node: Span | Section, message: str) -> None:
        self._problems.append(Problem("warning", node.file, message, node.line))


def _block_names(nodes: list[Span | Section]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Section):
            if node.kind == "block":
                yield node.name
            yield from _block_names(node.body)
