"""What the outbox does when Slack, the server or the disk fails."""

from cortexfs.record.secrets import Secrets
from cortexfs.slack import outbox
from cortexfs.slack.channel import Post
from cortexfs.slack.connection import Slack
from cortexfs.slack.memory import Memory
from tests.support.cli import wait_until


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
