"""The manual's examples: its commands are run, its JSON is loaded, and its links are followed."""

import json
import re
import shlex
import shutil
import textwrap
from itertools import takewhile
from pathlib import Path

import click
import pytest

from cortexfs.cli.main import main
from cortexfs.config.library import Config, problems_of
from tests.support.machine import Machine
from tests.support.model_server import Call
from tests.support.repositories import repository

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_THEIR_OWN_TEST = {"README.md", "quickstart.md"}
EXAMPLE_ID = re.compile(r"\b(ses|run|thr|ctx|call|ask)_(?:…|[0-9a-f]+)|\b(RUN)_[AB]\b")
ONLY_PARSED = {
    "demo": "The quickstart's test runs it.",
    "serve|stop|thread watch|.* --detach": "They need a server, as in test_server.py.",
    r"answer \S|thread (reply|resume)|delegate cancel": "They need work that waits or runs.",
    "plugin approve": "It asks in a terminal.",
    "record": "Its program is the reader's own.",
}


def blocks(page, language):
    found = re.findall(rf"^ *```(?:{language})\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in found]


def commands(page):
    """The words after each `cortexfs` in a page's shell examples."""
    for line in "".join(blocks(page, "sh|console")).replace("\\\n", "").splitlines():
        if found := re.search(r"(?:^|^\$ |[|&] )cortexfs (.*)", line):
            yield list(takewhile(lambda word: word not in ("|", ">"), shlex.split(found[1], comments=True)))


def test_every_example_names_a_command_and_its_options():
    for words in (words for page in PAGES for words in commands(page)):
        command, rest = main, words
        while isinstance(command, click.Group):
            command, rest = command.get_command(click.Context(command), rest[0]), rest[1:]
            assert command, words
        _, surplus, _ = command.make_parser(click.Context(command)).parse_args(rest)
        assert not surplus, words


@pytest.fixture
def reader(cortexfs, model_server, home):
    """Has a project `app`, in which a review loop has run."""
    (project := Path.home() / "code" / "app").mkdir(parents=True)
    repository(project)
    cortexfs.use_profile(model_server.profile())
    shutil.copytree(ROOT / "docs" / "examples", home.root / "plugins", dirs_exist_ok=True)
    (project / "findings.schema.json").write_text('{"type": "object"}')
    (project / "experiment.json").write_text('{"version": 1, "label": "plain"}')

    def answer(request):
        if request.after_tool:
            return "[APPROVED]"
        if "structured_task_result" in request.tool_names:
            return Call("structured_task_result", {"value": {}})
        if "Write" in request.tool_names:
            return Call("Write", {"file_path": f"{len(model_server.requests)}.txt", "content": "made\n"})
        return "[APPROVED]"

    model_server.respond(answer)
    return Machine(home, project)


def test_the_examples_run(reader, model_server):
    def some_ids():
        events = reader.events("thread", "run", "coder-review", "hi")
        ids = {kind[:3]: events[-1][f"{kind}Id"] for kind in ("session", "run", "thread")}
        child = reader.json("delegate", "list", "--session", ids["ses"])[-1]
        return ids | {"RUN": ids["run"], "ctx": child["id"]}

    ids = some_ids()
    chat = reader.events("send", "hi")[-1]["sessionId"]
    reader("send", "more", "--session", chat)
    ids["call"] = reader.json("session", "show", chat)["tools"][0]["callId"]
    examples = [words for page in PAGES if page.name not in WITH_THEIR_OWN_TEST for words in commands(page)]
    # A deletion comes last, since the others need what it takes away.
    for words in sorted(examples, key=lambda words: "delete" in words):
        if any(re.match(pattern, " ".join(words)) for pattern in ONLY_PARSED):
            continue
        known = ids | {"ses": chat} if words[:2] == ["session", "show"] else ids
        words = [EXAMPLE_ID.sub(lambda found: known[found[1] or found[2]], word) for word in words]  # noqa: B023
        words = [str(Path(word).expanduser()) if word.startswith("~/") else word for word in words]
        piped = {"stdin": "A diff."} if "-" in words else {}
        reader(*words, **piped, **({"env": {"EDITOR": "true"}} if "edit" in words else {}))


def _place_of(example):
    """The file in `config/` that a JSON example is, if it is a whole one."""
    if "profiles" in example:
        return "profiles.json"
    if "entryAgent" in example or "shell" in example:
        return f"thread-templates/templates/{example.get('name', 'example')}.json"
    if "stages" in example:
        return f"thread-templates/agents/{example['name']}.json"
    settings = {"permissions", "mcpServers", "workspaces", "cortex", "lsp", "controlProfile", "slack"}
    return "settings.json" if settings & example.keys() else None


def test_the_example_configuration_loads_without_a_problem(cortexfs, home):
    profiles = {"claude": {"backend": "claude"}, "codex": {"backend": "codex"}, "opus": {"model": "opus"}}
    cortexfs.write("config/profiles.json", {"defaultProfile": "claude", "profiles": profiles})
    loaded = set()
    for page in PAGES:
        for block in blocks(page, "json"):
            # A part of a file is shown as it stands there: as members of an object, or items of a list.
            first, *_ = json.loads(f"[{{{block}}}]" if block.startswith('"') else f"[{block}]")
            if isinstance(first, dict) and (place := _place_of(first)):
                file = home.config / place
                before = file.read_bytes() if file.exists() else None
                file.write_text(block)
                assert problems_of(Config(home).current.load_all().values()) == [], f"{page.name}: {block}"
                file.write_bytes(before) if before else file.unlink()
                loaded.add(place)
    assert {"profiles.json", "settings.json"} < loaded


def _anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_the_readme_to_every_page():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
