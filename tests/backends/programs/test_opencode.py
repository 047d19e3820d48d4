"""What is particular to opencode."""

import urllib.error
import urllib.request

import psutil
import pytest

from tests.backends.programs.test_logins import own_account
from tests.support.model_server import Reply, Usage

FULL = Usage(input=990_000)


@pytest.fixture
def opencode(programs, cortexfs, model_server):
    cortexfs.use_profile(programs["opencode"].profile(model_server))
    return programs["opencode"]


def test_its_own_server_serves_nobody_else(opencode, cortexfs, model_server):
    model_server.script(Reply(delay=600))
    process = cortexfs.start("send", "Go.")
    model_server.wait_for(1)
    family = psutil.Process(process.pid).children(recursive=True)
    [address] = {each.laddr for one in family for each in one.net_connections() if each.status == "LISTEN"}

    assert address.ip == "127.0.0.1"
    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        urllib.request.urlopen(f"http://127.0.0.1:{address.port}/config")
    refusal.value.close()


def test_a_summary_of_the_conversation_is_not_the_reply(opencode, cortexfs, model_server):
    model_server.script(Reply(calls=[opencode.shell("true")], usage=FULL), "The goal is to say:\n[APPROVED]")
    model_server.respond("")

    assert cortexfs.events("send", "Review.")[-1]["text"] == ""
    assert len(model_server.requests) == 3


def test_on_a_login_a_reply_at_the_output_limit_fails(programs, cortexfs, model_server):
    cortexfs.use_profile(own_account("opencode", model_server))
    model_server.script(Reply("[APPROVED]\n", truncated=True))

    assert "output limit" in cortexfs("send", "Review.", code=2).stderr
