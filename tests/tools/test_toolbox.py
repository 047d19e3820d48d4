import asyncio

import jsonschema
import pytest

from cortexfs.config.definitions import Agent, PermissionRule
from cortexfs.errors import NeedsPersonError
from cortexfs.record.conversation import ToolStarted
from cortexfs.record.messages import ToolCall
from cortexfs.tools.base import Answer, NoArguments, Site, Tool


def tool(name, text="done", **options):
    async def run(arguments, context):
        return text

    return Tool(name, f"Does {name}.", NoArguments, run, **options)


async def test_schemas_are_plain_and_valid(bench):
    for each in bench.toolbox.visible:
        jsonschema.Draft202012Validator.check_schema(each.schema)
        assert each.schema["type"] == "object"
        assert "$ref" not in str(each.schema)


async def test_a_length_limit_is_enforced_though_no_schema_names_it(bench):
    assert "maxLength" not in str([each.schema for each in bench.toolbox.visible])
    assert "10000" in await bench.fails("Grep", pattern="x" * 10_001)


async def test_an_agent_has_only_its_listed_tools(bench):
    bench.new_turn(
        Agent("reader", tools=("Read", "Grep", "WebSearch")),
        extra=[tool("a"), tool("b")],
        remove=["b", "Grep"],
    )
    assert bench.names == ["Read", "a"]
    assert "Your tools are: Read, a" in await bench.fails("Bash", command="true")


@pytest.mark.parametrize(
    "arguments",
    ['{"file_path": ', "[]", "{}", '{"file_path": 1}', '{"x":' + "[" * 100_000, '{"file_path": "\\ud800"}'],
    ids=range(6),
)
async def test_bad_arguments_are_a_recorded_tool_error(bench, arguments):
    result = await bench.toolbox.call(ToolCall("1", "Read", arguments))
    assert result.is_error
    assert bench.log.history()[-1].text == result.text


async def test_a_side_effect_follows_the_snapshot_and_its_recorded_start(bench):
    seen = []

    async def snapshot():
        seen.append("snapshot")

    async def run(arguments, context):
        seen.append([event.name for event in bench.events(ToolStarted)])
        return ""

    site = Site(bench.home, bench.workspace, before_write=snapshot)
    bench.new_turn(site=site, extra=[Tool("act", "", NoArguments, run)])
    await bench.ok("Glob", pattern="*")
    await bench.ok("act")
    assert seen == ["snapshot", ["Glob", "act"]]


async def test_a_long_result_is_cut_and_its_masked_original_kept(bench):
    bench.new_turn(extra=[tool("long", f"{'a' * 40}{bench.secret}{'z' * 200}", limit=100)])
    assert "left out" in await bench.ok("long")
    assert bench.content(bench.log.history()[-1].original) == b"a" * 40 + b"[masked secret]" + b"z" * 200


async def test_readers_run_together_and_writers_in_order(bench):
    meeting = asyncio.Barrier(2)

    async def meet(arguments, context):
        await meeting.wait()
        return "met"

    bench.new_turn(extra=[Tool("meet", "", NoArguments, meet, read_only=True)])
    call = bench.tool_call
    calls = [
        call("meet"),
        call("meet"),
        call("Write", file_path="a", content="x"),
        call("Read", file_path="a"),
    ]
    assert [result.text for result in await bench.toolbox.call_all(calls)] == [
        "met",
        "met",
        "Wrote a.",
        "1\tx",
    ]


async def test_a_call_that_needed_a_person_runs_once_there_is_one(bench, tmp_path):
    async def nobody(question):
        raise NeedsPersonError(question.text)

    call = bench.tool_call("Write", file_path="../a", content="x")
    bench.ask = nobody
    with pytest.raises(NeedsPersonError, match="coder wants to write"):
        await bench.toolbox.call(call)
    del bench.ask
    bench.answers.append(Answer(allow=True))
    assert not (await bench.toolbox.call(call)).is_error


async def test_a_question_reaches_the_person(bench):
    bench.answers.append(Answer(text="Blue"))
    questions = [{"question": "Which?", "header": "Colour", "options": [{"label": "Red"}, {"label": "Blue"}]}]
    assert await bench.ok("AskUserQuestion", questions=questions) == "Which?\nAnswer: Blue"
    assert bench.questions[0].options == ("Red", "Blue")


async def test_expanding_a_group_shows_it_for_good_and_grants_nothing(bench):
    agent = Agent("coder", tools=(), permissions=(PermissionRule("purchase", "deny"),))
    extra = [tool(name, group="Browser") for name in ("click", "purchase", "upload")]
    bench.new_turn(agent, extra=extra, remove=["upload"])
    assert bench.names == ["search_tools", "expand_tools"]
    assert "expand_tools" in await bench.fails("click")
    assert (
        await bench.ok("search_tools", query="click purchase upload") == "click (group Browser): Does click."
    )
    assert "no group" in await bench.fails("expand_tools", groups=["Other"])
    assert await bench.ok("expand_tools", groups=["Browser"]) == "Loaded: click."
    bench.new_turn(agent, extra=extra, remove=["upload"])
    await bench.ok("click")
    await bench.fails("purchase")
    await bench.fails("upload")
