import json
import signal

import pytest

from cortexfs.config.definitions import Hook, Hooks
from cortexfs.runtime.runtime import Runtime
from tests.threads.team import Hold, append, edge, write


def printing(instruction):
    return {"command": "echo", "args": [json.dumps(instruction)]}


def test_hooks_get_their_context_arguments_and_environment(team):
    team.agent("worker", append("notes"), "draft")
    team.agent("judge", "[APPROVED]")
    team.cortexfs.write("hooks/log.sh", 'cat > "$1.json"; echo "$CORTEX_THREAD_ID $2" >> calls')
    points = ("onStart", "onTransition", "onEnd")
    team.review_loop(
        hooks={point: {"command": "sh hooks/log.sh", "args": [point, "$(a b)"]} for point in points}
    )
    id = team.run()["threadId"]
    start, transition, end = (json.loads((team.home.root / f"{point}.json").read_text()) for point in points)
    assert start == {
        "threadId": id,
        "templateName": "flow",
        "phase": "start",
        "steps": [],
        "activeAgent": "worker",
        "artifactContent": "",
        "userMessage": "Mend the parser",
        "totalCostUsd": 0,
    }
    assert (transition["previousAgent"], transition["activeAgent"]) == ("worker", "judge")
    assert (end["artifactContent"], [step["output"] for step in end["steps"]]) == (
        "notes\n",
        ["draft", "[APPROVED]"],
    )
    assert (team.home.root / "calls").read_text() == f"{id} $(a b)\n" * 3


def test_a_hook_that_fails_hangs_or_prints_nonsense_is_shown_and_the_thread_goes_on(team):
    team.agent("worker", "draft")
    team.agent("judge", "[APPROVED]")
    hooks = {
        "onStart": {"command": "sh -c 'echo broken >&2; exit 3'"},
        "onTransition": {"command": "sleep 100", "timeout": 100},
        "onEnd": {"command": "echo nonsense"},
    }
    team.review_loop(hooks=hooks)
    shown = team.cortexfs("thread", "run", "flow", "Mend it").stderr
    assert all(words in shown for words in ("broken", "after 100 ms", "nonsense"))


def test_an_inserted_agent_is_charged_but_takes_no_step_and_changes_no_prompt(team):
    team.agent("worker", "draft")
    team.agent("judge", "no")
    team.script("other", "[APPROVED]")
    insert = printing({"insertAgent": True, "prompt": "Tidy up.", "directive": "You tidy."})
    team.review_loop(maxTotalSteps=2, hooks={"onTransition": insert})
    status = team.status(team.run(code=1))
    assert team.heard["other"][0].prompt == "You tidy.\n\nTidy up."
    assert team.heard["judge"][0].prompt.endswith("draft")
    assert (len(status["steps"]), status["totalCostUsd"]) == (2, 0.00135)


def test_a_target_agent_is_prompted_in_its_own_session_and_wins_over_an_insert(team):
    team.agent("worker", "draft", "noted", persistSession=True)
    team.agent("judge", "[APPROVED]")
    team.review_loop(
        hooks={"onEnd": printing({"targetAgent": "worker", "insertAgent": True, "prompt": "Reflect."})}
    )
    assert team.run()["text"] == "[APPROVED]"
    assert team.heard["worker"][1].turns[-2:] == [("assistant", "draft"), ("user", "Reflect.")]
    assert not team.heard["other"]


@pytest.mark.parametrize(
    ("point", "verdict", "warned"),
    [("onEnd", "[APPROVED]", True), ("onEnd", "no", False), ("onTransition", "[APPROVED]", False)],
)
def test_what_a_hooks_agent_changes_after_the_approval_is_named(team, point, verdict, warned):
    team.agent("worker", write("reviewed.py", "pass"), "draft")
    team.agent("judge", verdict)
    team.script("other", write("parser.py", "pass"), "Tidied.")
    team.review_loop(maxTotalSteps=2, hooks={point: printing({"insertAgent": True, "prompt": "Tidy up."})})
    warnings = team.status(team.run(code=None))["warnings"]
    assert warnings == ["hook-agent changed these after the approval: parser.py"] * warned


def test_a_hooks_edit_after_the_approval_is_named_though_its_run_was_cut_off(team):
    team.agent("worker", "draft", write("parser.py", "pass"), hold := Hold(), "Tidied.")
    team.agent("judge", "[APPROVED]")
    team.review_loop(hooks={"onEnd": printing({"targetAgent": "worker", "prompt": "Tidy up."})})
    process, id = team.start()
    hold.wait()
    process.send_signal(signal.SIGINT)
    process.wait()
    assert team.status(team.resume(id))["warnings"] == ["worker changed these after the approval: parser.py"]


@pytest.mark.parametrize(("disabled", "order"), [(False, "template\ncaller\n"), (True, "caller\n")])
async def test_a_callers_hooks_follow_the_templates(team, workspace, disabled, order):
    team.agent("worker", "draft")
    team.template(
        ["worker"],
        edge("worker", []),
        hooks={"onEnd": {"command": "echo template >> order"}},
        disableHooks=disabled,
    )
    async with Runtime.open(team.home) as runtime:
        extra = [Hooks(on_end=Hook("echo caller >> order"))]
        await (await runtime.run_thread("flow", "Go", workspace=workspace, hooks=extra)).wait()
    assert (team.home.root / "order").read_text() == order


def test_a_hook_that_targets_the_agent_of_a_message_reaches_its_conversation(team):
    team.agent("main", "Mended.", "Checked.")
    hooks = {"onEnd": printing({"targetAgent": "main", "prompt": "Check it again."})}
    team.template(["main"], name="default", hooks=hooks)
    result = team.cortexfs.events("send", "Mend it.")[-1]
    assert (result["text"], result["accounting"]["calls"]) == ("Mended.", 2)
    assert team.heard["main"][1].texts("user") == ["Mend it.", "Check it again."]


def test_a_hook_may_be_any_shell_text_and_its_agent_knows_the_time(team):
    team.agent("worker", "draft", "noted", systemPrompt="<worker> It is {{ currentDateTime }}.")
    instruction = json.dumps({"targetAgent": "worker", "prompt": "Reflect.", "directive": None})
    hooks = {
        "onStart": printing({"insert_agent": True, "prompt": "Prepare."}),
        "onEnd": {"command": f"if true; then echo '{instruction}'; fi"},
    }
    team.template(["worker"], hooks=hooks)
    [warning] = team.status(team.run())["warnings"]
    assert "neither `insertAgent` nor `targetAgent`" in warning
    assert [request.system[:17] for request in team.heard["worker"]] == ["<worker> It is 20"] * 2


@pytest.mark.parametrize(
    "command",
    ["printf %s%01980d $MAIL_TOKEN 0 >&2; exit 1", "printf x%01979d%s 0 $MAIL_TOKEN"],
)
def test_shortening_a_hooks_output_leaves_no_part_of_a_secret(team, monkeypatch, command):
    secret = "x7Kq92LmZp04RtVb81NcYwAe5u"
    monkeypatch.setenv("MAIL_TOKEN", secret)
    team.agent("worker", "draft")
    team.template(["worker"], hooks={"onStart": {"command": command}})
    [warning] = team.status(team.run())["warnings"]
    assert secret[6:20] not in warning
