import json
import re

from tests.slack.stand_in import BOT_TOKEN, failure
from tests.support.cli import wait_until
from tests.support.model_server import Call
from tests.support.runtime import task
from tests.threads.team import Hold, edge


def state(team):
    return json.loads((team.home.meta / "slack" / "state.json").read_text())


def test_a_redelivered_event_starts_one_thread_and_only_listed_people_are_obeyed(team, slack):
    team.script("other", "Hello.", "Hello again.")
    team.cortexfs.serve()
    slack.say("from a stranger", user="U2")
    slack.say("from a bot", bot_id="B1")
    slack.say("an edit", subtype="message_changed")
    slack.say("between colleagues", under="1600000000.000001")
    topic = slack.say("<@UBOT> fix <http://setup.py|setup.py>")
    slack.say("<@UBOT> fix <http://setup.py|setup.py>", ts=topic, type="app_mention")
    slack.expect(topic, "completed · 1 call", card=True)
    team.cortexfs("stop")
    server = team.cortexfs.serve()
    slack.say("<@UBOT> fix <http://setup.py|setup.py>", ts=topic)
    slack.say("and the tests", under=topic)
    slack.expect(topic, "Hello again.")

    assert [request.texts("user") for request in team.server.requests] == [
        ["fix setup.py"],
        ["fix setup.py", "and the tests"],
    ]
    assert len(server.get("/v1/sessions")) == 1
    assert slack.messages == slack.under(topic)
    assert [each["text"] for each in slack.messages if "blocks" not in each] == ["Hello.", "Hello again."]


def test_markup_in_a_reply_stays_text_and_a_long_one_fits_slacks_limits(team, slack):
    attack = f"<!channel> <@U2> <!subteam^S1> @here <https://example.com|click> {BOT_TOKEN}\n"
    team.script("other", attack + "line & more\n" * 300)
    slack.faults += [failure("ratelimited", 429, **{"Retry-After": "1"})]
    team.cortexfs.serve()
    topic = slack.say("Say it")
    slack.expect(topic, "&lt;!channel&gt;")
    wait_until(lambda: "".join(each["text"] for each in slack.messages).count("line &amp; more") == 300)
    for message in slack.messages:
        assert not re.search(f"<|{BOT_TOKEN}", json.dumps(message))
        assert not any(message[name] for name in ("mrkdwn", "link_names", "unfurl_links", "unfurl_media"))
        assert message["parse"] == "none"
    assert slack.refused == 1


def test_a_background_result_lands_under_the_message_that_asked_for_it(team, slack):
    team.agent("helper", hold := Hold("42"))
    team.script("other", task(agent="helper", background=True), "It is under way.", "Unrelated.", "It is 42.")
    team.cortexfs.serve()
    asking = slack.say("Work it out")
    slack.expect(asking, "It is under way.")
    later = slack.say("Something else")
    slack.expect(later, "Unrelated.")
    hold.released.set()
    slack.expect(asking, "It is 42.")
    assert not any("42." in each["text"] for each in slack.under(later) if "blocks" not in each)


def test_a_reconnect_loses_nothing(team, slack):
    team.script("other", hold := Hold("First."), "Second.", "Third.")
    team.cortexfs.serve()
    first = slack.say("one")
    hold.wait()
    slack.hang_up()
    second = slack.say("two")
    hold.released.set()
    slack.expect(first, "First.")
    slack.expect(second, "Second.")
    slack.hang_up(politely=True)
    slack.expect(slack.say("three"), "Third.")
    slack.settle()
    assert (slack.connections >= 3, len(team.server.requests)) == (True, 3)


def test_posts_and_a_cut_off_run_outlive_a_killed_server(team, slack):
    team.script("other", "Kept for you.", hold := Hold(), "Resumed.")
    slack.down = True
    server = team.cortexfs.serve()
    done = slack.say("one")
    wait_until(lambda: slack.refused and "Kept for you." in str(state(team)) and not state(team)["following"])
    cut_off = slack.say("two", channel="C2")
    hold.wait()
    wait_until(lambda: state(team)["handling"] is None)
    server.process.kill()
    server.process.wait()
    slack.down = False
    team.cortexfs.serve()
    slack.expect(done, "Kept for you.")
    slack.expect(cut_off, "!thread resume")
    slack.say("!thread resume", under=cut_off, channel="C2")
    slack.expect(cut_off, "Resumed.")
    assert len(slack.under(done)) == 2


def test_a_template_reports_its_steps_and_takes_answers_and_one_more_agent(team, slack):
    team.agent("worker", Call("AskUserQuestion", {"questions": [{"question": "Which colour?"}]}), "Painted.")
    team.agent("judge", "Fine by me.")
    team.agent("critic", "One more thought.")
    team.template(["worker", "judge"], edge("worker", "judge", {"type": "approval"}))
    server = team.cortexfs.serve()
    topic = slack.say("!thread flow Paint the shed")
    slack.expect(topic, "Which colour?")
    slack.say("green", under=topic)
    approval = slack.expect(topic, "button")
    slack.click(approval, "Approve", user="U2")
    slack.expect(slack.say("!thread list", channel="C2"), "flow: waiting")
    assert not team.heard["judge"]
    slack.click(approval, "Approve")
    slack.expect(topic, "Fine by me.")
    assert "green" in team.heard["worker"][-1].tool_results[0]

    slack.expect(slack.say("!thread add critic Look at safety"), "One more thought.")
    assert "Look at safety" in team.heard["critic"][0].prompt
    (thread,) = server.get("/v1/threads")
    assert server.get(f"/v1/threads/{thread['id']}")["channel"] == "C1"
    slack.expect(slack.say(f"!thread status {thread['id']}", channel="C3"), "3. critic: completed")


def test_a_thread_is_cancelled_by_its_button_or_by_command(team, slack):
    team.agent("worker", *(holds := [Hold(), Hold()]))
    team.cortexfs.serve()
    topics = [slack.say("!thread worker Go"), slack.say("!thread worker Go too")]
    for hold in holds:
        hold.wait()
    card = slack.expect(topics[0], "step 1, worker", card=True)
    slack.click(card, user="U2")
    slack.expect(slack.say("!cancel"), "Say which")
    slack.click(card)
    assert len(slack.expect(topics[0], "cancelled", card=True)["blocks"]) == 1
    slack.say("!cancel")
    slack.expect(topics[1], "cancelled", card=True)
    for hold in holds:
        hold.released.set()


def test_lookups_mistakes_and_reloads_are_answered_without_a_model(team, slack):
    team.cortexfs.serve()
    slack.faults.append(failure("channel_not_found"))
    slack.say("!help", channel="CGONE")
    wait_until(lambda: slack.refused)
    answers = {
        "!thread templates": "coder-review",
        "!thread agents": "main",
        "!thread list": "No thread is running",
        "!thread status": "No thread has run",
        "!thread cancel": "Nothing runs",
        "!thread cancel thr_00000000": "There is no thread",
        "!thread nonesuch Go": "nonesuch",
        "!thread coder-review": "empty",
        "!thraed list": "!thread TEMPLATE",
    }
    for number, (text, answer) in enumerate(answers.items()):
        slack.expect(slack.say(text, channel=f"C{number}"), answer)
    slack.expect(slack.say("See this", subtype="file_share", channel="CFILE"), "Files are not read")
    team.cortexfs.write("config/thread-templates/agents/broken.json", "{")
    assert slack.expect(None, "broken.json")["channel"] == "CADMIN"
    assert team.server.requests == []


def test_a_server_names_what_its_slack_set_up_lacks(team, slack):
    assert (
        "SLACK_APP_TOKEN" in team.cortexfs("serve", "--port", "0", env={"SLACK_APP_TOKEN": ""}, code=2).stderr
    )
    team.cortexfs.write("config/settings.json", {"slack": {"users": ["U1"], "baseUrl": slack.url}})
    assert "slack.workspace" in team.cortexfs("serve", "--port", "0", code=2).stderr
