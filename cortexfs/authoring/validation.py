"""Validation of the files as they are, or of the world that saving some changes would produce."""

import re
from collections.abc import Iterator, Sequence

from cortexfs.authoring.fitness import unfit
from cortexfs.authoring.names import EditableKind, Ref
from cortexfs.authoring.usage import TaskUse, ThreadUse, Usage
from cortexfs.config.builders.prompts import prompt_problems
from cortexfs.config.builders.templates import agent_named
from cortexfs.config.definitions import Template
from cortexfs.config.documents import Document
from cortexfs.config.layers import report
from cortexfs.config.library import Library
from cortexfs.config.problems import FieldPath, Problem, errors_in, suggestion
from cortexfs.config.reading import Reading
from cortexfs.config.single_file import SINGLE_FILE
from cortexfs.config.source import DEFINITIONS, KINDS, NAME_RULE, SETTINGS, definition_at, is_name
from cortexfs.config.watching import is_ignored
from cortexfs.errors import CortexError
from cortexfs.home.model import Model, Shape
from cortexfs.threads.transitions import strands

MAX_BATCH = 200


class Change(Model, frozen=True):
    kind: EditableKind
    name: str
    text: str | None
    """The file's new content. Null deletes it."""
    hash: str | None = None
    """Of the content that the change was made from. Leave it out for a new file."""

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.name)


class Verdict(Shape, frozen=True):
    valid: bool
    errors: tuple[Problem, ...]
    warnings: tuple[Problem, ...]
    affected: tuple[Ref, ...] = ()
    """The definitions that were checked because they are, or use, a changed file."""
    threads: tuple[ThreadUse, ...] = ()
    tasks: tuple[TaskUse, ...] = ()


def validate_all(library: Library) -> Verdict:
    refs = [Ref(kind, name) for kind in KINDS for name in library.source.names(kind)]
    problems = [
        *library.load_settings().problems,
        *library.load_profiles().problems,
        *_named_profiles(library),
    ]
    return _verdict([*problems, *_strays(library), *(p for ref in refs for p in problems_in(library, ref))])


def validate_one(library: Library, ref: Ref) -> Verdict:
    """The file, and the definitions that it is made from."""
    files = () if ref.kind == "prompt" else library.load(ref.kind, ref.name).files
    parts = [part for path in files if (part := Ref.at(path)) and part.kind == "agent"]
    return _verdict([problem for part in (ref, *parts) for problem in problems_in(library, part)])


def validate_changes(before: Library, changes: Sequence[Change]) -> Verdict:
    """Judge the world after the save. What was already wrong elsewhere is not held against it."""
    drafts = {change.ref.path: None if change.text is None else change.text.encode() for change in changes}
    if len(drafts) < len(changes) or len(changes) > MAX_BATCH:
        raise CortexError(f"A batch holds up to {MAX_BATCH} changes, and names each file once.")
    after = Library(before.source.with_drafts(drafts))
    refs = [change.ref for change in changes]
    usage = Usage(before)
    affected = list(dict.fromkeys([*refs, *usage.affected(refs), *Usage(after).affected(refs)]))
    known = {(p.file, p.field, p.message) for ref in affected for p in problems_in(before, ref)}
    problems = [
        problem
        for ref in affected
        for problem in problems_in(after, ref)
        if problem.file in drafts
        or ref in refs
        or (problem.file, problem.field, problem.message) not in known
    ]
    threads = usage.threads_on(affected)
    for thread in (thread for thread in threads if Ref("template", thread.template.name) in affected):
        edited: Template | None = after.load("template", thread.template.name).value
        if edited and (reason := strands(edited, thread.template, thread.at)):
            message = f"thread {thread.use.id} stays on its present version of this template: {reason}"
            problems.append(Problem("warning", Ref("template", edited.name).path, message))
    return _verdict(
        problems, tuple(affected), tuple(thread.use for thread in threads), tuple(usage.tasks_on(affected))
    )


def problems_in(library: Library, ref: Ref) -> list[Problem]:
    if ref.kind == "prompt":
        return prompt_problems(library.source, ref.path)
    loaded = library.load(ref.kind, ref.name)
    if loaded.value is None or ref.kind == "shell":
        return list(loaded.problems)
    return [*loaded.problems, *_unfitness(library, ref)]


def _unfitness(library: Library, ref: Ref) -> Iterator[Problem]:
    document = Reading(library.source).document(ref.path)
    assert document
    if ref.kind == "agent":
        findings = unfit(library, library.agent(ref.name))
        yield from (document.problem((field,), message, severity) for field, message, severity in findings)
        return
    for name, agent in library.template(ref.name).agents.items():
        if agent is not (plain := library.agent(name)):
            inherited = set(unfit(library, plain))
            for field, message, severity in (
                found for found in unfit(library, agent) if found not in inherited
            ):
                yield document.problem((*_override_of(document, name), field), message, severity)


def _override_of(document: Document, agent: str) -> FieldPath:
    for index, written in enumerate(document.data.get("agents", ())):
        if isinstance(written, dict) and agent_named(written.get("ref", "")) == agent:
            return ("agents", index)
    return ()


def _named_profiles(library: Library) -> Iterator[Problem]:
    layered, profiles = library.load_settings().value, library.load_profiles().value
    if layered is None or profiles is None:
        return
    settings = layered.settings
    named: dict[FieldPath, str | None] = {
        ("modelRoles", role): name for role, name in settings.model_roles.items()
    }
    named |= {
        ("cortex", "categories", key, "profile"): each.profile
        for key, each in settings.cortex.categories.items()
    }
    reading = Reading(library.source)
    for path, name in named.items():
        if name and name not in profiles.by_name:
            report(
                reading.layers(SETTINGS),
                path,
                f'there is no profile "{name}"{suggestion(name, profiles.by_name)}',
            )
    yield from reading.problems


def _strays(library: Library) -> Iterator[Problem]:
    """Files that look like definitions, but are never read."""
    home = library.source.home
    if home.definitions.exists() and (home.root / SINGLE_FILE).exists():
        yield Problem(
            "warning", SINGLE_FILE, f"ignored, because {DEFINITIONS}/ exists; move its content there"
        )
    for file in sorted([*home.definitions.glob("*"), *home.definitions.glob("*/*")]):
        path = file.relative_to(home.root).as_posix()
        looks_like_one = re.search(r"(?i)\.(json|ya?ml$)", file.name) and not is_ignored(file.name)
        if looks_like_one and not definition_at(path):
            place = "a definition is NAME.json in agents/, templates/ or shells/"
            yield Problem("warning", path, f"ignored: {place if is_name(file.name) else NAME_RULE}")


def _verdict(
    problems: Sequence[Problem],
    affected: tuple[Ref, ...] = (),
    threads: tuple[ThreadUse, ...] = (),
    tasks: tuple[TaskUse, ...] = (),
) -> Verdict:
    unique = dict.fromkeys(problems)
    errors = errors_in(unique)
    warnings = tuple(problem for problem in unique if problem.severity == "warning")
    return Verdict(not errors, errors, warnings, affected, threads, tasks)
