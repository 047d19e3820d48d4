from hypothesis import given
from hypothesis import strategies as st

from cortexfs.config.definitions import Agent, Endpoint, Stage
from cortexfs.config.variables import render
from cortexfs.threads.events import Handover, Move
from cortexfs.threads.plans import solo
from cortexfs.threads.prompts import Scene, step_prompt

LATER = Handover("OUTPUT", ("a.py", "b.py"))


def prompt(text, handover=LATER, *, continues=False, **scene):
    agent = Agent(
        "a", directive="DIRECTIVE {{currentDateTime}} {{input}}", stages={"s": Stage(text, continues)}
    )
    at = Endpoint("a", "s")
    return step_prompt(
        solo(agent), at, Scene("MESSAGE", "NOW", Move((at,)), handover, "/artifact.md", **scene)
    )


def test_the_order_is_directive_preamble_prompt_messages():
    text = prompt("BODY {{input}}", mail=["FIRST", "SECOND"])
    parts = ["DIRECTIVE NOW {{input}}", "/artifact.md", "BODY", "MESSAGE", "OUTPUT", "FIRST", "SECOND"]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)


def test_the_first_step_gets_the_message_with_or_without_a_place_for_it():
    assert prompt("<{{input}}>", Handover()).endswith("<MESSAGE>")
    assert prompt("Plan.", Handover()).endswith("MESSAGE")


def test_the_previous_output_appears_exactly_once():
    for text in ["{{input}}", "{{input}} {{previousOutput}}", "{{userMessage}}", "Review."]:
        assert prompt(text).count("OUTPUT") == 1


def test_a_stage_that_continues_a_session_gets_only_its_own_prompt_and_messages():
    assert prompt("Again.", continues=True, resumed=True, mail=["NOTE"]) == "Again.\n\n## Message\n\nNOTE"
    assert "OUTPUT" not in prompt("{{input}}", continues=True, resumed=True)
    assert "DIRECTIVE" in prompt("Again.", continues=True)


def test_modified_files_and_their_diff():
    assert "- a.py\n- b.py" in prompt("{{modifiedFiles}}")
    assert "````diff\n+```\n````" in prompt("{{modifiedFilesWithDiff}}", diff="+```\n")


def test_conditions_nest_and_unknown_names_stay():
    text = "{{#if a}}A{{#if b}}B{{/if}}{{/if}}{{#if b}}{{#if a}}C{{/if}}D{{/if}} {{other}} {{/if}}"
    assert render(text, {"a": "x", "b": ""}) == "A {{other}} {{/if}}"


@given(
    st.lists(st.sampled_from(["{{a}}", "{{b}}", "{{#if b}}", "{{/if}}", "\\1", "${x}", "text"])).map("".join)
)
def test_braces_in_a_value_stay_text(value):
    assert render("<{{a}}>", {"a": value, "b": "B"}) == f"<{value}>"


def test_a_condition_never_takes_the_message_or_the_output_away():
    assert prompt("Go. {{#if modifiedFiles}}{{input}}{{/if}}", Handover()).endswith("MESSAGE")
    assert prompt("{{#if previousOutput}}Check it.{{/if}} {{input}}").count("OUTPUT") == 1


def test_else_keeps_the_other_text():
    text = "{{#if a}}A{{else}}{{#if b}}B{{else}}none{{/if}}{{/if}}"
    assert [render(text, values) for values in ({"a": "1"}, {"b": "1"}, {})] == ["A", "B", "none"]
