"""A progress message says "waiting" only for as long as its thread does."""

import pytest

from tests.threads.team import edge


@pytest.fixture
def waiting(team, slack):
    """A thread at its gate: its topic, the thread and its progress message."""
    team.agent("writer", "A draft.")
    team.agent("editor", "Edited.")
    team.template(["writer", "editor"], edge("writer", "editor", {"type": "approval", "prompt": "Edit?"}))
    server = team.cortexfs.serve()
    topic = slack.say("!thread flow Write")
    card = slack.expect(topic, "1 call", card=True)
    slack.expect(topic, "Edit?")
    (thread,) = server.get("/v1/threads")
    return topic, thread, card


def is_closed(card):
    return "waiting" not in card["text"] and len(card["blocks"]) == 1


def test_a_cancel_from_elsewhere_is_told(team, slack, waiting):
    topic, thread, card = waiting
    team.cortexfs("thread", "cancel", thread["id"])
    slack.expect(topic, "cancelled\n\nIn all: 1 call")
    assert is_closed(card)
    assert "cancelled · 1 call" in card["text"]


@pytest.mark.parametrize("state", ["cancelled", "completed"])
def test_an_ending_while_no_server_ran_is_told_at_the_next_start(team, slack, waiting, state):
    topic, thread, card = waiting
    team.cortexfs("stop")
    if state == "cancelled":
        team.cortexfs("thread", "cancel", thread["id"])
    else:
        team.cortexfs("thread", "reply", thread["id"], "approve")
        team.cortexfs("thread", "resume", thread["id"])
    team.cortexfs.serve()
    told = slack.expect(topic, "In all")
    assert state in told["text"]
    assert is_closed(card)


def test_the_message_of_a_thread_that_went_on_stops_waiting(team, slack, waiting):
    topic, thread, card = waiting
    team.cortexfs("thread", "reply", thread["id"], "approve")
    slack.expect(topic, "Edited.")
    assert is_closed(card)
    assert not any("In all" in each["text"] for each in slack.messages)


def test_a_deleted_thread_is_told_and_leaves_its_conversation_free(team, slack, waiting):
    topic, thread, card = waiting
    team.cortexfs("stop")
    team.cortexfs("thread", "cancel", thread["id"])
    team.cortexfs("session", "delete", thread["sessionId"])
    team.cortexfs.serve()
    slack.expect(topic, "deleted")
    assert is_closed(card)
    slack.say("!thread editor Something else", under=topic)
    slack.expect(topic, "Edited.")
