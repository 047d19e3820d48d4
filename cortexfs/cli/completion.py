"""What a shell offers for a half-typed name or id. It only reads, and never creates a Home.

Every command imports this module, so each source imports what it needs when it is asked.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from cortexfs.errors import CortexError
from cortexfs.home.paths import Home
from cortexfs.text import safe

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from cortexfs.config.source import Kind

Offers = Iterable[tuple[str, str]]
"""Each word, and what zsh and fish show beside it."""
Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]

HINT_CHARACTERS = 60


def _completer(source: Callable[[Home], Offers]) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        home = Home.locate(context.params.get("home") or context.find_root().params.get("home"))
        try:
            offers = dict(source(home)) if home.marker.exists() else {}
        except (CortexError, OSError):
            return []  # The command itself will say what is wrong. Here that would garble the line.
        return [
            # The shell reads one field to a line.
            CompletionItem(word, help=safe(" ".join(hint.split()))[:HINT_CHARACTERS])
            for word, hint in offers.items()
            if word.startswith(typed) and _is_plain(word)
        ]

    return complete


def _is_plain(word: str) -> bool:
    """Bash puts a word on the line unquoted, and a task's id can be any text."""
    return all(character.isalnum() or character in "_-./@" for character in word)


@_completer
def thread_ids(home: Home) -> Offers:
    from cortexfs.reports.threads import list_threads

    return ((row.id, row.user_message) for row in list_threads(home))


@_completer
def session_ids(home: Home) -> Offers:
    from cortexfs.reports.sessions import list_sessions

    return ((row.id, row.title) for row in list_sessions(home))


@_completer
def run_ids(home: Home) -> Offers:
    from cortexfs.reports.sessions import list_sessions

    rows = list_sessions(home)
    return ((id, row.title) for row in rows for id in (row.run_id, row.thread_id) if id)


@_completer
def question_ids(home: Home) -> Offers:
    from cortexfs.runtime.api.questions import list_questions
    from cortexfs.runtime.operations import Nothing

    return ((each.id, each.text) for each in list_questions.function(home, Nothing()))


@_completer
def task_ids(home: Home) -> Offers:
    from cortexfs.runtime.api.tasks import Selection, list_tasks

    return ((task["id"], task["text"]) for task in list_tasks.function(home, Selection()))


@_completer
def project_names(home: Home) -> Offers:
    return ((file.parent.name, "") for file in sorted(home.projects.glob("*/TASKS.yaml")))


@_completer
def plugin_names(home: Home) -> Offers:
    from cortexfs.runtime.api.plugins import list_plugins
    from cortexfs.runtime.operations import Nothing

    return ((row.id, row.description) for row in list_plugins.function(home, Nothing()))


@_completer
def profile_names(home: Home) -> Offers:
    from cortexfs.config.library import Config

    return ((name, profile.model or "") for name, profile in Config(home).current.profiles.items())


def _definitions(*kinds: "Kind") -> Completer:
    def source(home: Home) -> Offers:
        from cortexfs.config.library import Config

        files = Config(home).current.source
        return sorted((name, kind) for kind in kinds for name in files.names(kind))

    return _completer(source)


agent_names = _definitions("agent")
runnable_names = _definitions("agent", "template")
definition_names = _definitions("agent", "template", "shell")
