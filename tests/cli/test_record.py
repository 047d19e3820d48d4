"""`cortexfs record`, around programs that use the vendors' SDKs or plain HTTP."""

import json
import sys

import pytest

from cortexfs.record.bodies import read_body
from tests.support.cli import wait_until
from tests.support.model_server import Reply
from tests.support.programs import KEY, KEY_NAME, journal

POST = """
import os, sys, urllib.request
def post(path, body=b'{"model": "m", "stream": true}'):
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, body, headers)
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as refusal:
        return refusal
"""
SDK = """
import openai, os
client = openai.OpenAI()
print(client.chat.completions.create(model="m", messages=[]).choices[0].message.content)
client.embeddings.create(model="embedder", input="text")
print(client.audio.speech.create(model="speaker", voice="v", input="text").content)
client.audio.transcriptions.create(model="listener", file=b"RIFF")
print(post("/rerank").status, os.environ.get("MODEL_ACCESS"))
sys.exit(9)
"""


@pytest.fixture(autouse=True)
def profile(cortexfs, model_server, monkeypatch):
    monkeypatch.setenv(KEY_NAME, KEY)
    cortexfs.use_profile(model_server.profile(apiKeyEnv=KEY_NAME), login={"backend": "claude"})


def python(source):
    return "--", sys.executable, "-c", POST + source


def body(**fields):
    return Reply(raw=json.dumps(fields).encode())


@pytest.mark.parametrize("served", [False, True], ids=["alone", "through a server"])
def test_every_kind_of_call_goes_into_one_ledger(cortexfs, model_server, home, served):
    if served:
        cortexfs.serve()
    model_server.script(
        Reply("Overloaded.", status=503, headers={"retry-after-ms": "1"}),
        "Hello.",
        body(data=[{"embedding": [0.5]}], usage={"prompt_tokens": 8, "total_tokens": 8}),
        Reply(raw=b"\xff\xfbsound"),
        body(text="heard", usage={"input_tokens": 4, "output_tokens": 2, "total_tokens": 6}),
        body(results=[], usage={"total_tokens": 30}),
    )
    *printed, last = cortexfs("record", "--format", "json", *python(SDK), code=9).stdout.splitlines()
    assert printed == ["Hello.", r"b'\xff\xfbsound'", "200 None"]
    summary = json.loads(last)
    accounting = summary["accounting"]
    assert (accounting["calls"], accounting["attempts"], accounting["unknownCalls"]) == (5, 6, 1)
    assert accounting["tokens"]["input"] == 142
    assert cortexfs.json("stats")["accounting"] == accounting
    assert cortexfs.json("session", "list") == []

    attempts = journal(home, "attempt.started")
    assert [(each.get("purpose"), each["model"]) for each in attempts[2:]] == [
        *(("embedding", "embedder"), ("speech", "speaker"), ("transcription", "listener"), ("reranking", "m"))
    ]
    stored = [read_body(home.operations / summary["id"], each["request"]) for each in attempts]
    assert stored == [request.raw for request in model_server.requests]
    assert {request.headers["authorization"] for request in model_server.requests} == {f"Bearer {KEY}"}


def test_bytes_are_passed_on_before_the_response_ends(cortexfs, model_server, home):
    model_server.script(Reply("It never ends.", broken="hang"))
    assert cortexfs("record", *python('print(post("/chat/completions").read(5))')).stdout == "b'data:'\n"
    (finished,) = journal(home, "attempt.finished")
    assert (finished["status"], "unknown" in finished["cost"]) == ("cancelled", True)


def test_the_cost_is_known_though_the_command_hung_up_before_the_usage_came(cortexfs, model_server):
    model_server.script("Hello.")
    done = cortexfs("record", "--format", "json", *python('post("/chat/completions").close()'))
    assert json.loads(done.stdout)["accounting"]["usd"]["total"] == 0.00045


def test_a_connection_that_breaks_breaks_for_the_command_too(cortexfs, model_server):
    model_server.script(Reply("It breaks off.", broken="drop"))
    source = 'try: post("/chat/completions").read()\nexcept Exception as error: print(type(error).__name__)'
    done = cortexfs("record", *python(source))
    assert done.stdout == "IncompleteRead\n"
    assert len(done.stderr.splitlines()) == 1


def test_a_cap_refuses_the_call_before_it_is_made(cortexfs, model_server):
    model_server.respond("Hello.")
    source = (
        'for _ in range(3): response = post("/chat/completions"); response.read(); print(response.status)'
    )
    done = cortexfs("record", "--max-cost", "0.0008", *python(source), code=1)
    assert (done.stdout.split(), len(model_server.requests)) == (["200", "200", "400"], 2)


def test_the_key_is_neither_quoted_back_nor_sent_off_the_providers_path(cortexfs, model_server):
    model_server.script(Reply(f"{KEY} is wrong.", status=401))
    done = cortexfs("record", *python('print(post("/responses").read(), post("/%2e%2e/admin").status)'))
    assert "[masked secret] is wrong." in done.stdout
    assert done.stdout.endswith(" 400\n")
    assert len(model_server.requests) == 1


def test_a_call_cut_off_by_a_crash_is_an_unknown_cost(cortexfs, model_server):
    model_server.script(Reply("It never ends.", broken="hang"))
    process = cortexfs.start("record", *python('post("/chat/completions").read()'))
    wait_until(lambda: model_server.requests)
    process.kill()
    process.communicate()
    cortexfs("record", "--", "true")
    assert cortexfs.json("stats")["accounting"]["unknownCalls"] == 1


def test_what_cannot_be_recorded_is_not_run(cortexfs, workspace):
    assert "no program 'nope'" in cortexfs("record", "--", "nope", code=2).stderr
    assert "has no provider" in cortexfs("record", "--profile", "login", "--", "touch", "ran", code=2).stderr
    assert not (workspace / "ran").exists()
