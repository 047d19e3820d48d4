"""Shells, which are graphs with parameters, and the bindings that fill them in."""

import re
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import asdict, replace

from cortexfs.config.builders.agents import check_name
from cortexfs.config.builders.conditions import build_condition
from cortexfs.config.builders.formats import AgentRef, BindingFile, ShellFile
from cortexfs.config.builders.templates import FindAgent, agent_named, assemble, no_such_agent
from cortexfs.config.definitions import Hook, Hooks, Template
from cortexfs.config.documents import Document
from cortexfs.config.problems import FieldPath, InvalidError, Problem, suggestion
from cortexfs.config.reading import Reading
from cortexfs.config.source import is_name, path_of

_PLACEHOLDER = r"(?<![${])\{([^\W\d][\w.-]*)\}"
_Written = TypeVar("_Written")


def build_shell(reading: Reading, document: Document, name: str) -> ShellFile:
    """A shell, checked as far as it can be without a binding."""
    shell = document.decode(ShellFile)
    check_name(document, shell.name, name)
    for index, param in enumerate(shell.params):
        if param in BindingFile.__struct_encode_fields__ or not re.fullmatch(r"[^\W\d][\w-]*", param):
            document.report(
                ("params", index), f'"{param}" cannot be a parameter; choose a plain, unreserved word'
            )
    known = [*shell.params, *(f"{param}.entryStage" for param in shell.params)]

    def check(at: FieldPath, placeholder: str) -> str:
        if placeholder not in known:
            document.report(at, f"unknown placeholder {{{placeholder}}}{suggestion(placeholder, known)}")
        return placeholder

    _substitute(shell, check)
    for index, rule in enumerate(shell.transitions):
        build_condition(rule.condition, ("transitions", index, "condition"), document.report, goes_back=False)
    reading.stop_on_errors()
    return shell


def build_binding(reading: Reading, document: Document, name: str, find: FindAgent) -> Template:
    wanted = str(document.data["shell"])
    shell_document = reading.document(path_of("shell", wanted)) if is_name(wanted) else None
    if shell_document is None:
        hint = suggestion(wanted, reading.source.names("shell"))
        raise InvalidError(document.problem(("shell",), f'there is no shell "{wanted}"{hint}'))
    shell = build_shell(reading, shell_document, wanted)
    binding = document.decode(BindingFile, extra=shell.params)
    check_name(document, binding.name, name)
    for param in (param for param in shell.params if not isinstance(document.data.get(param), str)):
        document.report((param,), f'the shell "{wanted}" needs this parameter; give it an agent\'s name')
    reading.stop_on_errors()

    def value(at: FieldPath, placeholder: str) -> str:
        param, _, attribute = placeholder.partition(".")
        given: str = document.data[param]
        if (attribute or at[0] == "agents") and find(agent_named(given)) is None:
            document.report((param,), no_such_agent(reading, given))
        elif attribute:
            agent_document = reading.document(path_of("agent", agent_named(given)))
            if agent_document and (stage := agent_document.data.get("entryStage")):
                return str(stage)
            document.report(
                (param,), f'the shell "{wanted}" needs the agent "{given}" to have an "entryStage"'
            )
        return given

    changes = {key: item for key, item in asdict(binding).items() if item is not None and key != "shell"}
    graph = replace(_substitute(shell, value), **changes)
    reading.stop_on_errors()
    return _assemble_for(
        document, shell_document, reading, lambda: assemble(reading, shell_document, name, graph, find)
    )


def _assemble_for(
    binding: Document, shell: Document, reading: Reading, build: Callable[[], Template]
) -> Template:
    """A sound shell that does not fit its agents is the binding's problem, so report it there."""

    def moved(problem: Problem) -> Problem:
        if problem.file != shell.file:
            return problem
        message = f"{problem.message} (from {shell.file}:{problem.line}, {problem.field})"
        return binding.problem(("shell",), message, problem.severity)

    before = len(reading.problems)
    try:
        return build()
    except InvalidError as error:
        raise InvalidError(*map(moved, error.problems)) from None
    finally:
        reading.problems[before:] = map(moved, reading.problems[before:])


def _substitute(shell: ShellFile, value: Callable[[FieldPath, str], str]) -> ShellFile:
    """Replace placeholders in agents, endpoints and hook arguments, but never in a command or pattern."""

    def fill(at: FieldPath, written: _Written) -> _Written:
        filled: object = written
        if isinstance(written, str):
            filled = re.sub(_PLACEHOLDER, lambda match: value(at, match[1]), written)
        elif isinstance(written, tuple):
            filled = tuple(fill((*at, index), item) for index, item in enumerate(written))
        elif isinstance(written, AgentRef):
            filled = replace(written, ref=fill((*at, "ref"), written.ref))
        elif isinstance(written, Hook):
            filled = replace(written, args=fill((*at, "args"), written.args))
        return filled  # type: ignore[return-value]

    return replace(
        shell,
        agents=fill(("agents",), shell.agents),
        entry_agent=fill(("entryAgent",), shell.entry_agent),
        entry_stage=fill(("entryStage",), shell.entry_stage),
        transitions=tuple(
            replace(
                rule,
                sources=fill(("transitions", index, "from"), rule.sources),
                targets=fill(("transitions", index, "to"), rule.targets),
            )
            for index, rule in enumerate(shell.transitions)
        ),
        hooks=Hooks(
            on_start=fill(("hooks", "onStart"), shell.hooks.on_start),
            on_transition=fill(("hooks", "onTransition"), shell.hooks.on_transition),
            on_end=fill(("hooks", "onEnd"), shell.hooks.on_end),
        ),
    )
