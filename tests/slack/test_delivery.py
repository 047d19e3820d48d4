"""What the outbox does when Slack, the server or the disk fails."""

from cortexfs.record.secrets import Secrets
from cortexfs.slack import outbox
from cortexfs.slack.channel import Post
from cortexfs.slack.connection import Slack
from cortexfs.slack.memory import Memory
from tests.support.cli import wait_until
from tests.support.model_server import Call, Reply
from tests.threads.team import Hold


def test_a_post_that_arrived_unconfirmed_is_not_repeated_even_after_a_crash(team, slack):
    team.script("other", "Once only.")
    server = team.cortexfs.serve()
    slack.unconfirmed += [lambda: None, server.process.kill]
    topic = slack.say("Hello")
    server.process.wait(60)
    team.cortexfs.serve()
    slack.say("!help", under=topic)
    slack.expect(topic, "!thread TEMPLATE")
    slack.expect(topic, "completed", card=True)
    assert [each["text"][:10] for each in slack.under(topic) if "blocks" not in each] == [
        "Once only.",
        "!thread TE",
    ]
    assert len(slack.under(topic)) == 3


def test_a_message_that_cannot_be_kept_is_not_acknowledged_and_runs_after_the_restart(team, slack):
    team.script("other", "Heard you.")
    server = team.cortexfs.serve()
    slack.settle()
    (obstacle := team.home.meta / "slack" / "state.json").mkdir(parents=True)
    topic = slack.say("Hello")
    assert server.process.wait(60) == 5
    assert (len(slack.unacknowledged), team.server.requests) == (1, [])
    assert "state.json" in team.cortexfs("serve", "--port", "0", code=2).stderr
    obstacle.rmdir()
    team.cortexfs.serve()
    slack.expect(topic, "Heard you.")
    wait_until(lambda: not slack.unacknowledged)
    assert len(team.server.requests) == 1


def test_a_long_text_keeps_both_ends_and_a_full_outbox_its_newest_posts(home):
    memory = Memory(home, lambda error: None)
    box, waiting = outbox.Outbox(Slack("", "", "http://127.0.0.1:1"), memory, Secrets()), memory.state.outbox
    box.add(Post("C1", None, "start\n" + "middle\n" * 20_000 + "end"))
    assert (len(waiting), waiting[0].text[:5], waiting[-1].text[-3:]) == (11, "start", "end")
    assert outbox.CUT in [post.text for post in waiting]
    for number in range(outbox.MAX_WAITING + 1):
        box.add(Post("C1", None, str(number)))
    assert [post.text for post in waiting] == [str(n + 1) for n in range(outbox.MAX_WAITING)]


def test_the_ending_and_cost_arrive_when_the_progress_message_was_deleted(team, slack):
    team.script("other", hold := Hold("Done."))
    team.cortexfs.serve()
    topic = slack.say("Hello")
    slack.messages.remove(slack.expect(topic, "step 1", card=True))
    hold.released.set()
    slack.expect(topic, "completed · 1 call · $0.000", card=True)


def test_the_progress_message_stops_waiting_once_the_provider_answers(team, slack):
    limited = Reply("slow down", status=429, headers={"Retry-After": "2"})
    team.script("other", limited, Call("Glob", {"pattern": "*"}), hold := Hold())
    team.cortexfs.serve()
    topic = slack.say("Hello")
    slack.expect(topic, "waiting until", card=True)
    slack.expect(topic, "going on", card=True)
    hold.released.set()


def test_a_request_is_put_once_and_its_button_works_after_a_crash(team, slack, tmp_path):
    team.agent("worker", Call("Write", {"file_path": str(tmp_path / "out"), "content": "x"}), "Written.")
    server = team.cortexfs.serve()
    topic = slack.say("!thread worker Write")
    asked = slack.expect(topic, "Answer with a button")
    server.process.kill()
    server.process.wait()
    team.cortexfs.serve()
    slack.click(asked, "Allow")
    slack.expect(topic, "Written.")
    slack.expect(topic, "completed · since it went on: 1 call", card=True)
    assert sum("Answer with a button" in each["text"] for each in slack.under(topic)) == 1
    assert (tmp_path / "out").exists()
