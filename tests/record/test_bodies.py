import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.errors import DamageError
from cortexfs.record import bodies
from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.differences import difference, patch
from cortexfs.record.secrets import MASK, Secrets
from cortexfs.record.store import Store

ROOT = "ses_0123456789ab"
noise = random.Random(1).randbytes
PIECES = [noise(size) for size in (1, 90, 300, 5000, 9000)] + [b"a" * 700, b"ab" * 4000]
texts = st.lists(st.sampled_from(PIECES), max_size=10).map(b"".join)


def send(tree, session, data):
    ref = tree.bodies.put_request(data, f"{session} chat")
    tree.commit(AttemptStarted("att", "call", session, "run", "p", "m", "api", request=ref))
    return ref


@given(texts, texts)
def test_a_difference_gives_the_text_back(old, new):
    assert patch(old, *difference(old, new)) == new


@pytest.mark.parametrize("sessions", [1, 40])
def test_a_conversation_is_stored_once_though_its_start_middle_and_end_change(home, sessions):
    """The time in a system prompt, a pruned result and a new turn, in more sessions than stay in memory."""
    store, sent = Store(home, Secrets()), {}
    tree, talks = store.create(ROOT), [[noise(10_000) for _ in range(10)] for _ in range(sessions)]
    for turn in range(5):
        for number, talk in enumerate(talks):
            talk[turn] = b"[pruned]"
            talk.append(noise(1000))
            request = b"It is %d o'clock." % turn + b"".join(talk) + b"]}"
            sent[send(tree, f"ses_{number}", request)] = request
    store.close()
    assert {ref: tree.body(ref) for ref in sent} == sent
    assert (tree.folder / bodies.FILE).stat().st_size < sessions * 130_000  # Whole requests take 365,000.


def test_each_session_goes_on_from_its_own_request_after_a_restart(home):
    talks = {"ses_a": noise(100_000), "ses_b": noise(100_000)}
    for ending in (b"first", b"second"):
        store = Store(home, Secrets())
        tree = store.create(ROOT) if ending == b"first" else store.open(ROOT)
        refs = [send(tree, session, talk + ending) for session, talk in talks.items()]
        store.close()
    assert [tree.body(ref) for ref in refs] == [talk + b"second" for talk in talks.values()]
    assert (tree.folder / bodies.FILE).stat().st_size < 201_000


@pytest.mark.parametrize(
    ("note", "fault"),
    [
        (b'{"runs":[[0,0,999999999999]]}', "too large"),
        (b'{"runs":"all"}', "cannot be read"),
        (b'{"sources":["../elsewhere"]}', "not in this Home"),
    ],
)
def test_a_frame_with_an_impossible_note_is_a_gap(tmp_path, note, fault):
    frame = bytes(24) + note + b"\n" + zlib.compress(b"")
    (tmp_path / bodies.FILE).write_bytes(frame)
    with pytest.raises(DamageError, match=fault):
        bodies.read_body(tmp_path, f"0:{len(frame)}:{zlib.crc32(frame)}")


def test_credentials_are_known_by_their_names_and_paths_are_not(tmp_path):
    line = "QUJD" * 16
    hidden = {
        "PGPASSWORD": "correct-horse-1",
        "AWS_SECRET_ACCESS_KEY": "/begins/with+aSlash",
        "GH_PAT": "x" * 20,
    }
    plain = {"SSH_KEY": str(tmp_path), "API_KEY": "short", "EDITOR": "a-long-editor-name"}
    secrets = Secrets()
    secrets.add_environment(
        hidden | plain | {"APP_PRIVATE_KEY": f"-----BEGIN KEY-----\n{line}\n-----END KEY-----"}
    )
    assert {secrets.mask(value) for value in hidden.values()} == {MASK}
    assert [secrets.mask(value) for value in plain.values()] == list(plain.values())
    assert secrets.mask(f"1 -----BEGIN KEY-----\n2 {line}") == f"1 -----BEGIN KEY-----\n2 {MASK}"
