"""Secrets that became known only after they were recorded. A rollout's hashes forbid masking them."""

from collections.abc import Iterator
from contextlib import suppress

from cortexfs.archive.frames import references
from cortexfs.errors import ConflictError, DamageError
from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import Tree


def refuse_secrets(tree: Tree, secrets: Secrets) -> None:
    if any(map(secrets.is_surely_in, _content(tree))):
        raise ConflictError(
            f"{tree.root} holds a secret that was not known as one when it was recorded, and a rollout "
            "cannot mask it. Use --format transcript or --format atif, which do."
        )


def _content(tree: Tree) -> Iterator[bytes]:
    """A session's first request in a run has its system prompt. Later ones add only messages."""
    yield from (line for _, line in tree.raw_lines())
    firsts: dict[tuple[str, str], str] = {}
    repeats = set()
    for attempt, _ in tree.scan(AttemptStarted):
        if (ref := attempt.request) and firsts.setdefault((attempt.session, attempt.run), ref) != ref:
            repeats.add(ref)
    for ref in references(tree):
        if ref not in repeats:
            with suppress(DamageError):  # The selection names this gap.
                yield tree.body(ref)
