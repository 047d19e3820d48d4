import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.config import patterns
from cortexfs.config.definitions import Approval, Convergence, Endpoint, Hooks
from cortexfs.config.library import Library, problems_of
from cortexfs.config.source import Source, path_of
from cortexfs.errors import CortexError, NotFoundError

ALWAYS = {"type": "always"}
APPROVED = {"type": "convergence", "marker": "[APPROVED]"}


def edge(source, target, condition=ALWAYS, **more):
    return {"from": source, "to": target, "condition": condition, **more}


def graph(*transitions, agents=("coder", "reviewer"), **more):
    return {"agents": agents, "transitions": transitions, "entryAgent": "coder", "maxTotalSteps": 9, **more}


def test_the_shipped_definitions_have_no_problems(files):
    library = files.library
    assert problems_of(library.load_all().values()) == []
    assert {"default", "coder-review", "doc-review", "execute-review"} <= set(library.templates)
    assert library.template("default").entry == Endpoint("main")


def test_a_template_reads_only_its_own_files(files):
    files.write(path_of("agent", "unrelated"), "{ broken")
    loaded = files.library.load("template", "default")
    assert loaded.value
    assert list(loaded.files) == [path_of("template", "default"), path_of("agent", "main")]


@pytest.mark.parametrize(
    ("transitions", "reading"),
    [
        ([edge("coder", "reviewer"), edge("reviewer", "coder:retry", APPROVED)], "stop"),
        ([edge("coder:implement", "coder:retry", APPROVED)], "advance"),
        ([edge("coder", "coder:retry", APPROVED)], "advance"),
        ([edge("coder:implement", "coder:retry"), edge("coder:retry", "coder", APPROVED)], "stop"),
        ([edge("coder", "coder", APPROVED)], "stop"),
        ([edge("coder", "reviewer", APPROVED)], "advance"),
        ([edge("coder", "reviewer", APPROVED | {"onMarker": "stop"})], "stop"),
        ([edge("coder", [], APPROVED)], "advance"),
        ([edge("coder", ["reviewer", "main"]), edge(["main", "reviewer"], "coder:retry", APPROVED)], "stop"),
    ],
)
def test_a_convergence_edge_is_read_from_its_direction(files, transitions, reading):
    files.template("t", **graph(*transitions, agents=["coder", "reviewer", "main"]))
    assert files.library.template("t").transitions[-1].condition.on_marker == reading


def test_targets_get_a_stage_and_sources_stay_as_written(files):
    files.template("t", **graph(edge("coder", "reviewer"), edge("reviewer", "coder"), entryStage="retry"))
    template = files.library.template("t")
    assert template.entry == Endpoint("coder", "retry")
    assert [rule.edge for rule in template.transitions] == ["coder->reviewer", "reviewer->coder:implement"]


def test_overrides_hold_for_one_template(files):
    changed = {"ref": "reviewer", "tools": "Read, Grep", "promptTemplate": "Look.", "persistSession": True}
    files.template("t", **graph(edge("coder", "reviewer"), agents=["coder", changed]))
    library = files.library
    agent = library.template("t").agents["reviewer"]
    assert (agent.tools, agent.prompt_template, agent.persist_session) == (("Read", "Grep"), "Look.", True)
    assert agent.directive == library.agent("reviewer").directive
    assert "Bash" in library.agent("reviewer").tools


def test_gates_and_hooks(files):
    gates = (
        edge("coder", "reviewer", {"type": "command", "command": "make"}),
        edge("reviewer", [], {"type": "approval"}),
    )
    files.template("t", **graph(*gates, hooks={"onEnd": {"command": "true"}}, disableHooks=True))
    template = files.library.template("t")
    assert [rule.condition for rule in template.transitions] == [
        Convergence("advance", command="make"),
        Approval(),
    ]
    assert template.hooks == Hooks()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            graph(agents=["coder", "reviewr"]),
            ':4: agents[1]: there is no agent "reviewr"; did you mean "reviewer"?',
        ),
        (graph(edge("coder:implment", "reviewer")), ":8: transitions[0].from: the agent"),
        (graph(edge("coder", "main")), 'transitions[0].to: "main" is not in this template'),
        (
            graph(edge("coder", "reviewer", {"type": "alway"})),
            ':11: transitions[0].condition.type: "alway" is not',
        ),
        (graph(edge("coder", "reviewer", {"type": "convergence"})), "needs a marker, a command or both"),
        (graph(edge("coder", "reviewer", ALWAYS | {"command": "make"})), "does not use this field"),
        (
            graph(edge("coder", "reviewer", {"type": "output_contains", "pattern": "("})),
            "not a usable regular",
        ),
        (graph(edge("coder", ["reviewer", "reviewer"])), "in parallel with itself"),
        (graph(edge(["coder", "reviewer"], "coder")), "never run together"),
        (graph(agents=["coder", "coder"]), "listed twice"),
        (
            graph(agents=["coder", {"rf": "main"}]),
            'agents[1].ref: this field is required; is "rf" a misspelling?',
        ),
        (graph(agents=[3]), "must be text in quotes or an object"),
        (graph(maxTotalSteps=0), "maxTotalSteps: must be at least 1"),
        (graph(maxTotalCostUsd=-1), "maxTotalCostUsd: must be an amount of 0 or more"),
        (graph(maxTotalCostUsd="NaN"), "maxTotalCostUsd: must be an amount of 0 or more"),
        (graph(maxTotalCostUSD=1), 'unknown field; did you mean "maxTotalCostUsd"?'),
        (graph(edge("reviewer", "coder", APPROVED | {"comand": "make test"})), 'did you mean "command"?'),
        (
            graph(edge("coder", ["coder:retry", "reviewer"]), edge("reviewer", "coder", APPROVED)),
            'only runs in parallel; write "from": ["coder:retry", "reviewer"]',
        ),
        (graph(edge("coder", [], {"type": "output_contains", "pattern": "[DONE]"})), r'"\\[DONE\\]"'),
        (graph(edge("coder", [], {"type": "output_not_contains", "pattern": "/fail/i"})), "the slashes"),
        (graph(edge("coder", [], {"type": "command", "command": "make", "maker": "[OK]"})), '"marker"?'),
        (graph(edge("coder", [], APPROVED, command="make")), 'belongs in a transition\'s "condition"'),
        (graph(agents=["coder", {"ref": "main", "permissions": []}]), "belongs in an agent's own file"),
        (graph(maxCostUsd=1), 'unknown field; did you mean "maxTotalCostUsd"?'),
        (graph(max_cost=1), 'unknown field; did you mean "maxTotalCostUsd"?'),
        (
            {"agents": ["coder"], "entryAgent": "coder", "maxTotalSteps": 1, "transition": []},
            'unknown field; did you mean "transitions"?',
        ),
        (graph(entryStage="nope"), "entryStage: the agent"),
        (graph(name="other"), "differs from the file's name"),
        ({"shell": "worker-reviw"}, 'there is no shell "worker-reviw"; did you mean "worker-review"?'),
        ({"shell": "worker-review", "worker": "coder"}, "reviewer: the shell"),
        (
            {"shell": "worker-review", "worker": "codr", "reviewer": "main"},
            ':3: worker: there is no agent "codr"',
        ),
        ({"shell": "worker-review", "worker": "main", "reviewer": "coder"}, 'to have an "entryStage"'),
    ],
)
def test_an_error_names_its_place(files, fields, expected):
    files.write(path_of("template", "t"), fields)
    message = files.refusal(lambda library: library.template("t"))
    assert message.startswith("config/thread-templates/templates/t.json:")
    assert expected in message
    assert "\n" not in message
    assert "coder-review" in files.library.templates


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{\n"name": "a",\n}', "remove the comma before }"),
        ("", "the file is empty"),
        ('{"name": "a"', "ends too early"),
        ('{\n// why\n"name": "a"}', ":2: invalid JSON at column 1: JSON has no comments"),
        ("[]", "one JSON object"),
        ('{"name": "a",\n"tools": "Read",\n"tools": "Bash"}', ":3: tools: this key appears twice"),
        (
            '{"name": "a", "stages": {"x": {\n"promptTemplate": 1}}}',
            ":2: stages.x.promptTemplate: must be text",
        ),
        ('{"name": "a", "description": "\\ud800"}', "invalid JSON"),
        ('{"name": "a", "tool": "Read"}', 'did you mean "tools"?'),
        ('{"name": "a", "allowedTools": "Read"}', 'did you mean "tools"?'),
        ('{"name": "a", "stages": {"x": {"promptTemplate": "Go.", "tools": "Read"}}}', "no effect here"),
        (
            '{"name": "a", "permissions": [{"tool": "Bash", "patern": "ls", "action": "allow"}]}',
            "would allow every use",
        ),
        ('{"name": "a", "promptTemplate": "{{#if input}} Go."}', "{{#if input}} is never closed"),
        ('{"name": "a", "directive": "one\ntwo"}', "cannot hold a line break"),
        ('{"name": "a", "directive": "\\[x"}', "written twice"),
        ("{“name”: “a”}", "straight double quotes"),
        ('{"name": "a", "permissions": [{"tool": "Write,Edit", "action": "deny"}]}', "must name one tool"),
        ('{"name": "a", "x": NaN}', "not a finite number"),
        pytest.param("[" * 100_000, "nested more than 32 deep", id="deep"),
        pytest.param(" " * (5 << 20), "larger than 4 MiB", id="large"),
        ('{"name": "a"}'.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_malformed_file_gives_one_error(files, content, expected):
    files.write(path_of("agent", "a"), content)
    message = files.refusal(lambda library: library.agent("a"))
    assert expected in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (graph(edge("coder", "reviewer"), descripton=""), 'ignored; did you mean "description"?'),
        (
            graph(edge("coder", "reviewer"), agents=["coder", {"ref": "reviewer", "directive": "coder.md"}]),
            'write "file:coder.md"',
        ),
        (graph(), '"reviewer" is unreachable'),
        (graph(edge("coder", "reviewer", APPROVED | {"marker": r"\[DONE\]"})), "a marker is plain text"),
        (
            graph(edge("coder", "reviewer", {"type": "output_contains", "pattern": "Verdict: [PASS]"})),
            "[PASS] matches any one of these letters",
        ),
        (
            graph(
                edge("coder", "reviewer"),
                edge("reviewer", "main", APPROVED),
                edge("main", "reviewer"),
                agents=["coder", "reviewer", "main"],
            ),
            'passing leads to "main" and back here',
        ),
        (graph(edge("coder", "reviewer"), edge("coder", [])), "transitions[0] always decides first"),
        (
            graph(
                edge("coder:implement", "reviewer"),
                edge("reviewer", "coder:retry", APPROVED),
                edge("coder:retry", "reviewer", {"type": "output_contains", "pattern": r"\[REVISED\]"}),
            ),
            'can end after "coder:retry" revises, without another review',
        ),
    ],
)
def test_a_warning_leaves_the_template_usable(files, fields, expected):
    files.template("t", **fields)
    assert files.library.template("t")
    [problem] = files.problems("template", "t")
    assert expected in problem


@pytest.mark.parametrize(
    "pattern",
    [
        "\bFAIL\b",
        "[OK]",
        "[approved]",
        "(?i)[done]",
        "[FAIL]|[BLOCKED]",
        "[NEEDS-WORK]",
        "[通过]",
        "/^FAIL/m",
    ],
)
def test_a_pattern_that_would_match_every_reply_or_none_is_refused(files, pattern):
    files.template("t", **graph(edge("coder", "reviewer", {"type": "output_contains", "pattern": pattern})))
    assert "condition.pattern: " in files.refusal(lambda library: library.template("t"))


@pytest.mark.parametrize(
    "pattern",
    [
        r"\bFAIL\b",
        r"\[DONE\]",
        "^[YN]$",
        "[Yy]es",
        "[A-Z]",
        "[A-Za-z]",
        "[ACGT]{9}",
        "/src/",
        r"/\.github/",
        "ok|[Yy]",
    ],
)
def test_ordinary_patterns_pass(files, pattern):
    files.template("t", **graph(edge("coder", "reviewer", {"type": "output_contains", "pattern": pattern})))
    assert files.problems("template", "t") == []


def test_a_binding_expands_its_shell(files):
    hook = {"command": "echo {worker} ${HOME}", "args": ["{worker}", "${HOME}"]}
    transitions = [
        edge("{worker}:{worker.entryStage}", [], {"type": "output_contains", "pattern": r"\p{Lu}{2}"})
    ]
    shell = graph(*transitions, agents=["{worker}"], entryAgent="{worker}", hooks={"onEnd": hook})
    files.shell("solo", params=["worker"], **shell)
    files.template("t", shell="solo", worker="doc-writer", maxTotalSteps=2, description="Mine")
    template = files.library.template("t")
    assert (template.max_total_steps, template.description) == (2, "Mine")
    assert template.transitions[0].sources == (Endpoint("doc-writer", "write"),)
    assert template.hooks.on_end.command == hook["command"]
    assert template.hooks.on_end.args == ("doc-writer", "${HOME}")


def test_a_shells_mistake_is_its_own_but_a_misfit_is_the_bindings(files):
    files.shell("typo", params=["worker"], **graph(agents=["{workr}"]))
    assert 'unknown placeholder {workr}; did you mean "worker"?' in files.problems("shell", "typo")[0]
    files.agent("once", entryStage="go", stages={"go": {"promptTemplate": "Go."}})
    files.template("t", shell="worker-review", worker="once", reviewer="reviewer")
    problem = files.problems("template", "t")[0]
    assert problem.startswith(
        'config/thread-templates/templates/t.json:2: shell: the agent "once" has no stage'
    )
    assert "shells/worker-review.json:" in problem


@pytest.mark.parametrize("name", ["../settings", "", "a/b", "x" * 500, "a\0b"])
def test_a_name_is_never_a_path(files, name):
    files.write("config/thread-templates/settings.json", {"name": "../settings"})
    with pytest.raises(NotFoundError):
        files.library.agent(name)


def test_files_saved_on_windows_are_the_same(files):
    clean = files.library.templates
    for file in (*files.home.definitions.rglob("*.json"), *files.home.prompts.rglob("*.md")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert files.library.templates == clean


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=8)
    | st.sampled_from(["coder", "{worker}", "file:"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=4,
)


@given(data=st.data())
def test_any_damage_to_a_field_is_a_problem_and_never_a_crash(files, data):
    targets = [
        ("template", "coder-review"),
        ("template", "doc-review"),
        ("shell", "worker-review"),
        ("agent", "coder"),
    ]
    path = path_of(*data.draw(st.sampled_from(targets)))
    node = content = json.loads((files.home.root / path).read_text())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and data.draw(st.booleans())):
            break
        node = node[key]
    node[key] = data.draw(JSON)
    library = Library(Source(files.home, {path: json.dumps(content, indent=1).encode()}))
    for loaded in library.load_all().values():
        assert loaded.value or all(problem.line for problem in loaded.problems)
        assert loaded.value or loaded.problems


def test_patterns_follow_javascript_and_cannot_hang(monkeypatch):
    assert patterns.search(r"^(?<word>\w+) \k<word>$", "x\r\nno no\r\ny")
    assert patterns.search(r"a[^]b", "a\nb")
    assert not patterns.search("^b$", "a\nb", multiline=False)
    assert "repeats" in patterns.flaw("((a{999}){999}){999}")
    assert patterns.flaw(r"\w{8}-\w{4}-\w{4}-\w{4}-\w{12}-\w{40}") is None
    monkeypatch.setattr(patterns, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(CortexError, match="Simplify"):
        patterns.search(r"^(a|aa)+\1$", "a" * 200 + "b")
