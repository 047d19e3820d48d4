"""Archives whose checksums are right and whose content is wrong: each is refused whole, or can be read."""

import json

import pytest

from cortexfs.archive.merging.unpacking import unpacked
from cortexfs.archive.moving.pack import pack
from cortexfs.config.first_use import prepare_home
from cortexfs.errors import CortexError
from cortexfs.home.paths import Home
from cortexfs.reports.evidence import show_session
from cortexfs.reports.threads import list_threads
from tests.archive.rollout.archives import contents, edit_events, exported, imported, repack, traces
from tests.chaos.mutation import generators, mutated, reshaped
from tests.support.model_server import Call
from tests.support.repositories import repository
from tests.threads.team import Team, append


@pytest.fixture
def session(cortexfs, model_server, workspace):
    repository(workspace)
    team = Team(cortexfs, model_server)
    helping = {"description": "Help", "prompt": "Help.", "subagent_type": "helper"}
    team.agent("worker", Call("task", helping), append("notes"), "draft")
    team.agent("helper", "helped")
    team.agent("judge", "[APPROVED]")
    team.review_loop()
    return team.run()["sessionId"]


@pytest.fixture
def other(tmp_path):
    home = Home(tmp_path / "other")
    prepare_home(home)
    return home


async def refused_or_readable(home, file, workspace):
    before = traces(home)
    try:
        arrival = await imported(home, file, workspace)
    except CortexError:
        assert traces(home) == before
    else:
        assert show_session(home, arrival.session_id)
        assert set(arrival.threads) <= {row.id for row in list_threads(home, True)}


def reshape_one_event(random, count):
    turns = iter(random.sample(range(count), count))

    def change(event):
        if next(turns) == 0:
            new = reshaped(random, event)
            event.clear()
            event.update(new)

    return change


async def test_a_rollout_with_one_odd_field(session, home, other, workspace, tmp_path):
    original, file = exported(home, session, tmp_path / "original.zip"), tmp_path / "odd.zip"
    for random in generators(0.1):
        manifest, entries = contents(original)
        if random.random() < 0.8:
            count = sum(len(json.loads(line)["events"]) for line in entries["journal.jsonl"].splitlines())
            edit_events(manifest, entries, reshape_one_event(random, count))
            repack(file, manifest, entries)
        else:
            repack(file, reshaped(random, manifest), entries, rehash=False)
        await refused_or_readable(other, file, workspace)


async def test_a_transcript_with_one_odd_field(session, home, other, workspace, tmp_path):
    file = exported(home, session, tmp_path / "transcript.json", "transcript")
    transcript = json.loads(file.read_bytes())
    for random in generators(0.1):
        file.write_text(json.dumps(reshaped(random, transcript)))
        await refused_or_readable(other, file, workspace)


def test_a_damaged_pack_is_refused_or_unpacks_to_the_same_record(session, home, other, tmp_path):
    pack(home, file := tmp_path / "home.tar.gz")
    whole, journal = file.read_bytes(), f"data/sessions/{session}/journal.jsonl"
    for random in generators(0.05):
        file.write_bytes(mutated(random, whole))
        try:
            with unpacked(file, other) as copy:
                assert (copy.root / journal).read_bytes() == (home.root / journal).read_bytes()
        except CortexError:
            assert not list(other.root.rglob("journal.jsonl"))
