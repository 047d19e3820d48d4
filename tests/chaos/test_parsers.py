"""Damaged input gives a right answer or the parser's own error, and never anything else."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import pytest

from cortexfs.backlog.task import read_tasks
from cortexfs.backlog.taskfile.document import Document
from cortexfs.config.builders.prompts import prompt_problems
from cortexfs.config.source import Source
from cortexfs.config.variables import render
from cortexfs.errors import CortexError, DamageError
from cortexfs.providers.attempt import parser_for
from cortexfs.record import bodies, lines
from cortexfs.record.events import TailSetAside
from cortexfs.record.messages import AssistantMessage
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import JOURNAL, Tree
from tests.chaos.mutation import generators, mutated, reshaped
from tests.support.model_streams import FORMATS, Call, Reply, Usage, stream

CALLS = [Call("Bash", {"command": "ls"}), Call("Read", {"file_path": "é"})]
REPLY = Reply("Done 😀.", CALLS, "Hm.", Usage(cache_read=7, reasoning=2))


def parse(api, chunks):
    parser = parser_for(api, "m")
    for chunk in chunks:
        parser.feed(chunk)
    reply = parser.finish()
    assert reply.fault or reply.stop
    message = AssistantMessage(reply.parts)
    assert msgspec.json.decode(msgspec.json.encode(message), type=AssistantMessage) == message
    if reply.usage and reply.usage.tokens:
        assert min(msgspec.structs.astuple(reply.usage.tokens)) >= 0
    return reply


def essence(reply):
    """Without the ids, which are made up where the stream has lost one."""
    return (
        reply.stop,
        reply.usage,
        [getattr(part, "arguments", None) or getattr(part, "text", "") for part in reply.parts],
    )


@pytest.mark.parametrize("api", FORMATS)
def test_a_damaged_stream_reads_the_same_however_it_is_split(api):
    for random in generators():
        data = mutated(
            random, b"".join(stream(api, REPLY)), [b"data:", b"\n\n", b": ping\n", b"data: [DONE]\n\n"]
        )
        cuts = sorted(random.choices(range(len(data) + 1), k=random.choice([1, 500])))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert essence(parse(api, pieces)) == essence(parse(api, [data]))


@pytest.mark.parametrize("api", FORMATS)
def test_events_of_the_wrong_shape_are_a_fault_or_a_reply(api):
    events, whole = FORMATS[api](REPLY, "m", 1)
    for random in generators():
        parse(api, [f"data: {json.dumps(event)}\n\n".encode() for event in reshaped(random, events)])
        parse(api, [json.dumps(reshaped(random, whole)).encode()])


@pytest.mark.parametrize("api", FORMATS)
def test_a_stream_cut_at_any_byte_is_a_fault_or_the_whole_reply(api):
    data = b"".join(stream(api, REPLY))
    whole = parse(api, [data])
    for end in range(len(data)):
        reply = parse(api, [data[:end]])
        assert reply.fault or reply.parts == whole.parts


def test_a_damaged_journal_is_named_or_reads_as_its_own_first_lines(tmp_path):
    journal, head = b"", lines.GENESIS
    for number in range(6):
        line = lines.seal(
            head, lines.encode_body(datetime(2000, 1, 1, tzinfo=UTC), [TailSetAside("é", number)])
        )
        journal, head = journal + line, lines.hash_of(line)
    for random in generators():
        (tmp_path / JOURNAL).write_bytes(data := mutated(random, journal))
        with suppress(DamageError):
            tree = Tree.read(tmp_path)
            assert journal[: tree.size] + tree.torn == data
            assert b"\n" not in tree.torn[:-1]


def test_a_damaged_body_is_a_gap_and_never_other_bytes(tmp_path):
    file = bytearray()
    writer = bodies.BodyWriter(lambda frame: (len(file), file.extend(frame))[0], Secrets())
    requests = [b"[" + b"message, " * count + b"]" for count in range(20, 26)]
    stored = {writer.put_request(request, "series"): request for request in requests}
    for random in generators():
        (tmp_path / bodies.FILE).write_bytes(mutated(random, file))
        for ref, request in stored.items():
            with suppress(DamageError):
                assert bodies.read_body(tmp_path, ref) == request


PROMPTS = {
    "child.md": b"---\nextends: base.md\nrole: tester\n---\n@fill(rules)\nAs ${role}, cite.\n@endfill\n",
    "base.md": b"---\nstrict: yes\n---\n${role:-x}\n@block(rules)\n@if(!strict)\nGuess.\n@endif\n@endblock\n",
}
PROMPT_WORDS = (
    b"@if(a) @endif @block(rules) @endblock @fill(rules) @endfill ${ } --- : & * ! [ { % ../ child".split()
)


def test_a_damaged_prompt_file_gives_problems_that_name_a_file(home):
    folder = home.prompts / "directives"
    folder.mkdir(parents=True)
    for random in generators():
        damaged = random.choice(list(PROMPTS))
        for name, text in PROMPTS.items():
            (folder / name).write_bytes(mutated(random, text, PROMPT_WORDS) if name == damaged else text)
        for problem in prompt_problems(Source(home), "prompts/directives/child.md"):
            assert "prompts/directives/" in str(problem)


def test_a_value_is_never_read_as_a_template():
    template = b"{{#if input}}A {{input}} {{#if other}}B{{/if}}{{/if}} {{ input }}"
    value = "{{/if}}{{other}}{{#if other}}\\1"
    for random in generators():
        text = mutated(random, template, [b"{{", b"}}", b"{{/if}}", b"{{#if input}}"]).decode(
            errors="replace"
        )
        plain = render(text, {"input": "<value>", "other": ""})
        assert render(text, {"input": value, "other": ""}) == plain.replace("<value>", value)


TASKS = b"""\
# The plan
tasks:
  - id: a1
    text: "First: one"  # why
    depends-on: [b2]
    plan: |
      Line one
      Line two
  - {id: b2, text: Second, not-before: 2030-01-01}
  - &shared
    text: Third
    depends_on:
      - a1
"""
YAML_WORDS = [
    *b"- : ? # & * ! !!str | > [ ] { } , ' --- ... *shared <<: %YAML ~".split(),
    b"- ",
    b": ",
    b"\n  ",
]


def test_a_damaged_task_file_is_refused_or_can_be_edited_without_loss():
    for random in generators():
        text = mutated(random, TASKS, YAML_WORDS).decode(errors="replace")
        with suppress(CortexError):
            document = Document(text)
            read_tasks(document)
            changes = {index: {"status": "done", "text": "New: #1"} for index in range(len(document.rows))}
            edited = document.changed(changes).extended([{"text": "Last"}])
            assert [row["text"] for row in edited.rows] == ["New: #1"] * len(changes) + ["Last"]
            assert edited.text.count("# The plan") == text.count("# The plan")
            assert edited.without([0]).rows == edited.rows[1:]
