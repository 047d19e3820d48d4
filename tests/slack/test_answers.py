"""A reply in Slack never approves or allows what its writer has not seen."""

import json

from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.threads.team import Hold, append, edge, write


def gate(prompt):
    return {"type": "approval", "prompt": prompt}


def questions(slack, topic):
    return [each for each in slack.under(topic) if "Answer with a button" in each["text"]]


def test_a_second_yes_for_one_gate_does_not_pass_the_next(team, slack):
    for name in ("writer", "editor", "publisher"):
        team.agent(name, f"By the {name}.")
    team.template(
        ["writer", "editor", "publisher"],
        edge("writer", "editor", gate("Edit?")),
        edge("editor", "publisher", gate("Publish?")),
    )
    team.cortexfs.serve()
    topic = slack.say("!thread flow Write")
    first = slack.expect(topic, "By the writer.\n\nEdit?")
    slack.say("yes", under=topic)
    impatient = slack.moment()
    second = slack.expect(topic, "By the editor.\n\nPublish?")
    slack.say("yes", under=topic, ts=impatient)
    slack.expect(topic, "That answers nothing")
    slack.say("yes", under=topic)
    slack.expect(topic, "Nothing was granted")
    slack.click(second, "Approve", user="U2")
    slack.click(first, "Approve")
    slack.expect(topic, "no longer open")
    assert not team.heard["publisher"]
    slack.click(second, "Approve")
    slack.expect(topic, "By the publisher.")


def test_with_two_requests_open_a_button_allows_its_own_and_a_yes_neither(team, slack, tmp_path):
    team.agent("worker", "draft")
    for name in ("left", "right"):
        team.agent(name, write(tmp_path / name, "x"), "done")
    team.template(["worker", "left", "right"], edge("worker", ["left", "right"]))
    team.cortexfs.serve()
    topic = slack.say("!thread flow Write")
    wait_until(lambda: len(questions(slack, topic)) == 2)
    first, last = questions(slack, topic)
    slack.expect(slack.say("!thread list", channel="C2"), "flow")
    slack.say("yes", under=topic)
    slack.expect(topic, "Nothing was granted")
    slack.click(first, "Allow")
    slack.say("Not that one.", under=topic)
    slack.expect(topic, "completed", card=True)
    assert [(tmp_path / each["text"].split()[0]).exists() for each in (first, last)] == [True, False]


def test_a_child_threads_gate_is_answered_under_its_parent(team, slack):
    team.agent("writer", "A draft.")
    team.template(["writer"], edge("writer", [], gate("Keep it?")), name="child")
    start = Call("thread_start", {"template": "child", "message": "Write"})
    team.agent("boss", start, append("waiting"), Call("thread_wait", {}), "All done.")
    team.template(["boss"])
    team.cortexfs.serve()
    topic = slack.say("!thread flow Go")
    slack.expect(topic, "Keep it?")
    slack.say("yes", under=topic)
    slack.expect(topic, "All done.")
    assert "has ended: completed, approved" in team.heard["boss"][-1].text


def test_a_request_cannot_be_disguised_and_shows_the_rule_that_always_adds(team, slack, tmp_path):
    team.agent("worker", write(tmp_path / "out\u202etxt.sh", "x"), "done")
    server = team.cortexfs.serve()
    asked = slack.expect(slack.say("!thread worker Write"), "Answer with a button")
    assert "out\\u202etxt.sh" in asked["text"]
    assert "\u202e" not in asked["text"]
    (question,) = server.get("/v1/questions")
    assert f"adds this rule to the project: {question['rule'][:20]}" in asked["text"]


def test_a_second_thread_does_not_take_the_conversation_from_one_that_waits(team, slack):
    team.agent("writer", "A draft.")
    team.agent("editor", "Edited.", "Edited again.")
    team.template(["writer", "editor"], edge("writer", "editor", gate("Edit?")))
    team.cortexfs.serve()
    topic = slack.say("!thread flow Write")
    approval = slack.expect(topic, "Edit?")
    slack.say("!thread editor Something else", under=topic)
    slack.expect(topic, "nothing was started")
    slack.click(approval, "Approve")
    slack.expect(topic, "Edited.")
    slack.say("!thread editor Something else", under=topic)
    slack.expect(topic, "Edited again.")


def test_a_yes_during_an_added_step_does_not_approve_work_that_is_still_changing(team, slack):
    team.agent("writer", "A draft.")
    team.agent("critic", hold := Hold("Rewritten."), "Noted.")
    team.agent("publisher", "Published.")
    team.template(["writer", "publisher"], edge("writer", "publisher", gate("Publish?")))
    team.cortexfs.serve()
    topic = slack.say("!thread flow Write")
    slack.expect(topic, "Publish?")
    slack.say("!thread add critic Rewrite it", under=topic)
    hold.wait()
    slack.say("yes", under=topic)
    slack.expect(topic, "Passed on")
    hold.released.set()
    wait_until(lambda: team.heard["publisher"] or str(slack.under(topic)).count("'Approve'") == 2)
    assert not team.heard["publisher"]


def test_a_request_whose_middle_is_left_out_cannot_be_allowed_in_slack(team, slack, workspace):
    padding = "x" * 20_000
    team.agent("worker", Call("Bash", {"command": f"echo {padding}; touch unseen; echo {padding}"}), "done")
    settings = json.loads((team.cortexfs.home.config / "settings.json").read_text())
    team.cortexfs.write(
        "config/settings.json", settings | {"permissions": [{"tool": "Bash", "action": "ask"}]}
    )
    server = team.cortexfs.serve()
    topic = slack.say("!thread worker Run")
    asked = wait_until(
        lambda: next((m for m in slack.under(topic) if "Refuse" in str(m.get("blocks"))), None)
    )
    assert [button["text"]["text"] for button in asked["blocks"][-1]["elements"]] == ["Refuse"]
    slack.say("yes", under=topic)
    slack.expect(topic, "Nothing was granted")
    assert len(server.get("/v1/questions")) == 1
    slack.click(asked, "Refuse")
    slack.expect(topic, "completed", card=True)
    assert not (workspace / "unseen").exists()


def test_a_request_of_which_slack_rejected_a_piece_can_only_be_refused(team, slack):
    team.agent("worker", Call("Bash", {"command": f"echo {'x' * 4000}"}), "done")
    team.cortexfs.write("config/settings.local.json", {"permissions": [{"tool": "Bash", "action": "ask"}]})
    slack.rejected = "wants to"
    server = team.cortexfs.serve()
    topic = slack.say("!thread worker Write")
    slack.expect(topic, "Answer with a button")
    assert '"Allow"' not in json.dumps(slack.messages)
    notice = slack.expect(topic, "Slack rejected part of this request")
    slack.say("yes", under=topic)
    slack.expect(topic, "Nothing was granted")
    assert len(server.get("/v1/questions")) == 1
    slack.click(notice, "Refuse")
    slack.expect(topic, "completed", card=True)
