"""The benchmark of large Homes leaves nothing out in silence, and its tours still fit the product."""

import re
import shlex
import sys

import click
import pytest

from cortexfs.cli.main import main
from cortexfs.runtime.operations import all_operations
from tests.bench import commands, routes
from tests.bench.rig import model_server
from tests.bench.stage import Stage
from tests.support.cli import COMMAND
from tests.support.reference import all_commands


def test_every_command_is_timed_or_has_a_reason():
    known = {context.command_path.removeprefix("cortexfs "): context.command for context in all_commands()}
    timed = set()
    for line in (*commands.TOUR, *commands.WHOLE_HOME):
        words = shlex.split(line.text)
        length = 2 if isinstance(main.get_command(click.Context(main), words[0]), click.Group) else 1
        timed.add(name := " ".join(words[:length]))
        known[name].make_parser(click.Context(known[name])).parse_args(words[length:])
    assert known.keys() - timed == commands.LEFT_OUT.keys()
    assert all(commands.LEFT_OUT.values())


def test_every_route_is_timed_or_has_a_reason():
    def pattern(name):
        return re.sub(r"\{\w+\}", "[^/]+", name)

    names = [f"{each.signature.method} {each.signature.path}" for each in all_operations()]
    called = {call.title.partition("?")[0] for call in routes.TOUR}
    missing = {name for name in names if not any(re.fullmatch(pattern(name), each) for each in called)}
    assert missing == routes.LEFT_OUT.keys()
    assert all(routes.LEFT_OUT.values())


@pytest.fixture
def stage(tmp_path):
    with model_server(sys.executable) as url:
        yield Stage(tmp_path / "stage", COMMAND, url).fill(3)


def test_every_route_answers_on_a_multiplied_home(stage):
    stage.begin_round()
    with stage.serving() as (server, _):
        assert len(server.get("/v1/sessions")) == 3
        for call in routes.TOUR:
            call.run(stage, server)
        assert server.process.wait(60) == 0
