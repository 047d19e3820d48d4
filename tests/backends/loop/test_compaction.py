"""Pruning and compaction change what the model sees, and nothing else."""

import pytest

from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.messages import ToolMessage
from tests.support.model_server import Call, Reply, Usage

WINDOW = 12_000
FILES = 20


class Reader:
    """A model that reads every file in turn, counts its tokens honestly and refuses what does not fit."""

    def __init__(self):
        self.read = 0

    def __call__(self, request):
        usage = Usage(input=len(request.raw) // 4)
        if usage.input > WINDOW:
            return Reply("Too long", status=400, error_type="context_length_exceeded")
        if "handover notes" in request.system:
            return Reply(f"Notes up to file {self.read}.", usage=usage)
        if self.read == FILES:
            return Reply("Read them all.", usage=usage)
        self.read += 1
        return Reply(calls=[Call("Read", {"file_path": f"{self.read}.txt"})], usage=usage)


@pytest.fixture(autouse=True)
def reader(model_server, workspace):
    for number in range(1, FILES + 1):
        (workspace / f"{number}.txt").write_text(f"This is file {number}. {'word ' * 15}\n" * 30)
    model_server.respond(Reader())


def assert_nothing_was_lost(chat, model_server):
    results = [message.text for message in chat.history if isinstance(message, ToolMessage)]
    assert [f"This is file {number}." in text for number, text in enumerate(results, 1)] == [True] * FILES
    assert chat.recorded_requests() == [request.raw for request in model_server.requests]


def refusals(model_server):
    return sum(request.reply.status == 400 for request in model_server.requests)


def test_old_results_are_pruned_before_the_window_fills(chat, model_server):
    chat.use(contextWindow=WINDOW)

    assert chat.send().text == "Read them all."
    results = model_server.requests[-1].tool_results
    assert ("was removed" in results[0], f"This is file {FILES}." in results[-1]) == (True, True)
    assert refusals(model_server) == 0
    assert_nothing_was_lost(chat, model_server)


def test_a_summary_replaces_the_start_also_after_a_restart(chat, api, model_server):
    chat.use(
        api, contextWindow=WINDOW, others={"cheap": model_server.profile(model="cheap", contextWindow=WINDOW)}
    )
    chat.settings(compaction={"prune": False}, modelRoles={"compaction": "cheap"})

    assert chat.send("Read every file, and never use tabs.").text == "Read them all."
    chat.send()

    last = model_server.requests[-1]
    assert ("Notes up to file" in last.text, "never use tabs" in last.text) == (True, True)
    assert ("This is file 1." in last.text, "was removed" in last.text) == (False, False)
    uses = {(attempt.purpose, attempt.model) for attempt in chat.recorded(AttemptStarted)}
    assert uses == {("chat", "test-model"), ("compaction", "cheap")}
    assert refusals(model_server) == 0
    assert_nothing_was_lost(chat, model_server)


@pytest.mark.parametrize("prune", [True, False])
def test_an_unknown_window_is_learnt_from_the_providers_refusal(chat, model_server, prune):
    chat.settings(compaction={"prune": prune})

    assert chat.send().text == "Read them all."
    assert refusals(model_server) > 0
    assert_nothing_was_lost(chat, model_server)


def test_with_both_turned_off_a_full_window_is_an_error(chat, model_server):
    chat.use(contextWindow=WINDOW)
    chat.settings(compaction={"prune": False, "auto": False})

    assert "cannot take a conversation this long" in chat.send().error
    assert refusals(model_server) == 1


def test_the_model_learns_that_a_result_was_too_long_to_show(chat, model_server, workspace):
    (workspace / "big.txt").write_text(f"{'word ' * 15}\n" * 1000)
    chat.use(contextWindow=WINDOW)
    model_server.script(Call("Read", {"file_path": "big.txt"}), "Notes.", "Done.")

    assert chat.send().text == "Done."
    assert "ask for less at a time" in model_server.requests[-1].prompt


def test_text_that_takes_a_token_for_each_character_is_shortened_in_time(chat, model_server, workspace):
    for number in range(1, FILES + 1):
        (workspace / f"{number}.txt").write_text(f"{'文' * 40}\n" * 25)
    chat.use(contextWindow=WINDOW)
    counts = []

    def respond(request):
        sent = request.raw.decode()
        counts.append(sent.count("文") + len(sent.replace("文", "")) // 4)
        if len(counts) > FILES:
            return "Done."
        return Reply(calls=[Call("Read", {"file_path": f"{len(counts)}.txt"})], usage=Usage(input=counts[-1]))

    model_server.respond(lambda request: "Notes." if "handover" in request.system else respond(request))
    assert chat.send().text == "Done."
    assert max(counts) <= 0.85 * WINDOW


def test_a_long_result_that_fits_is_shown_before_it_is_summarised(chat, model_server, workspace):
    (workspace / "big.txt").write_text(f"{'word ' * 15}\n" * 200)
    chat.use(contextWindow=WINDOW)
    model_server.script(Reply(calls=[Call("Read", {"file_path": "big.txt"})], usage=Usage(input=7000)))
    model_server.respond(lambda request: "Notes." if "handover" in request.system else "Done.")

    assert chat.send("Read it. " * 2000).text == "Done."
    last = model_server.requests[-1]
    assert ("Notes." in last.text, [text.count("word") for text in last.tool_results]) == (True, [3000])
