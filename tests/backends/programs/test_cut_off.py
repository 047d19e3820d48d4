"""Replies that break off, and that the program then takes up again by itself."""

import pytest

from tests.backends.programs.test_logins import own_account
from tests.support.model_server import Reply
from tests.support.model_streams import stream

_ENDINGS = (b"end_turn", b"response.completed", b'"stop"')


def without_its_end(text):
    """A step of a script: all of the text arrives, and then the stream stops."""

    def reply(request):
        chunks = list(stream(request.api, Reply(text), request.model, 0))
        end = next(at for at, chunk in enumerate(chunks) if any(word in chunk for word in _ENDINGS))
        return Reply(raw=chunks[:end])

    return reply


def at_the_limit(text):
    return Reply(text, truncated=True)


def refused(text):
    chunks = stream("anthropic", Reply(text))
    return Reply(raw=[chunk.replace(b"end_turn", b"refusal") for chunk in chunks])


@pytest.mark.parametrize("cut", [at_the_limit, without_its_end])
def test_a_reply_that_claude_code_continues_is_kept_whole(programs, cortexfs, model_server, cut):
    cortexfs.use_profile(programs["claude"].profile(model_server))
    model_server.script(cut("It leaks, so I cannot give "), Reply("[APPROVED]", reasoning="Go on."))

    assert cortexfs.events("send", "Review.")[-1]["text"] == "It leaks, so I cannot give [APPROVED]"


@pytest.mark.parametrize(
    ("name", "cut"), [("claude", at_the_limit), ("claude", refused), ("codex", without_its_end)]
)
def test_silence_after_a_cut_does_not_finish_the_reply(programs, cortexfs, model_server, name, cut):
    cortexfs.use_profile(programs[name].profile(model_server))
    model_server.script(cut("[APPROVED]\n"))
    model_server.respond("")
    result = cortexfs.events("send", "Review.", code=None)[-1]

    assert (result["status"], result["text"]) == ("failed", "")


@pytest.mark.parametrize("name", ["codex", "pi", "opencode"])
def test_on_a_login_a_call_that_breaks_off_is_not_free(programs, cortexfs, model_server, name):
    cortexfs.use_profile(own_account(name, model_server))
    model_server.script(without_its_end("Half"), "Whole.")
    result = cortexfs.events("send", "Review.")[-1]

    assert (result["text"], result["accounting"]["unknownCalls"]) == ("Whole.", 1)


@pytest.mark.parametrize(("name", "how"), [("claude", "error"), ("claude", "end"), ("opencode", "error")])
def test_a_failed_attempt_is_neither_free_nor_part_of_the_reply(programs, cortexfs, model_server, name, how):
    cortexfs.use_profile(own_account(name, model_server) | {"maxRetries": 2})
    model_server.script(Reply("[APPROVED]\n" * 8, broken=how), "Rejected.")
    result = cortexfs.events("send", "Review.")[-1]

    assert (result["text"], result["accounting"]["unknownCalls"]) == ("Rejected.", 1)


def test_a_cut_whose_usage_codex_reports_has_a_known_cost(programs, cortexfs, model_server):
    cortexfs.use_profile(own_account("codex", model_server))
    model_server.script(at_the_limit("Half"))

    assert cortexfs.events("send", "Review.", code=2)[-1]["accounting"]["usd"]["total"] == 0.00045
