"""A reader that leaves early, as `head` does, changes neither the work nor the exit code."""

import os

import pytest


@pytest.fixture
def unread(cortexfs):
    def run(*args):
        reading, writing = os.pipe()
        os.close(reading)
        with open(writing, "w") as pipe:
            return cortexfs.start(*args, stdout=pipe, stderr=pipe).wait()

    return run


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (("template", "validate"), 0),
        (("thread", "agents"), 0),
        (("status", "--format", "json"), 0),
        (("send", "hi", "--profile", "gone"), 2),
    ],
)
def test_the_exit_code_is_the_commands_own(unread, model, args, code):
    assert unread(*args) == code


def test_the_backlog_is_worked_through(cortexfs, unread, model):
    model.respond("Done.")
    for text in ("one", "two"):
        cortexfs("task", "add", "--project", "app", "--text", text, "--done-when", "x", "--template", "main")
    assert unread("task", "run") == 0
    assert [task["status"] for task in cortexfs.json("task", "list", "--all")] == ["done", "done"]


def test_an_export_that_did_not_arrive_has_failed(cortexfs, unread, model):
    model.respond("Done.")
    session = cortexfs.events("send", "hi")[-1]["sessionId"]
    assert unread("export", session, "--format", "atif", "--output", "-") == 2
