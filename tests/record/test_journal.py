import json
import random
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.errors import DamageError, RecordingError
from cortexfs.home.paths import Home
from cortexfs.record.bodies import FILE, is_masked
from cortexfs.record.conversation import Conversations, MessageAdded, history
from cortexfs.record.differences import shared_ends
from cortexfs.record.events import TailSetAside
from cortexfs.record.kept import keep, recall
from cortexfs.record.messages import UserMessage
from cortexfs.record.secrets import MASK, Secrets, StreamMasker
from cortexfs.record.store import Store
from cortexfs.record.tree import Tree

ROOT = "ses_0123456789ab"
KEY = 'sk-test-"quoted"-0123456789'


def said(text):
    return MessageAdded(ROOT, "run", UserMessage(text))


def write(home, *transactions, key=ROOT):
    store = Store(home, Secrets([KEY]))
    tree = store.create(key)
    for texts in transactions:
        tree.commit(*map(said, texts))
    store.close()
    return tree


def texts(tree):
    return [message.text for message in history(tree, ROOT)]


@given(st.lists(st.lists(st.text(), min_size=1, max_size=3), min_size=1, max_size=6), st.floats(0, 1))
def test_a_journal_cut_anywhere_holds_whole_transactions_and_goes_on(transactions, share):
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        journal = write(home, *transactions).journal
        left = journal.read_bytes()[: int(share * journal.stat().st_size)]
        journal.write_bytes(left)
        expected = [text for each in transactions[: left.count(b"\n")] for text in each]
        assert texts(Tree.read(journal.parent)) == expected

        with Store(home, Secrets()).holding(ROOT) as tree:
            tree.commit(said("more"))
        reread = Tree.read(journal.parent)
        assert texts(reread) == [*expected, "more"]
        torn = [(journal.parent / event.file).read_bytes() for event, _ in reread.scan(TailSetAside)]
        assert b"".join(torn) == left.rpartition(b"\n")[2]


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_changed_byte_is_never_read_as_something_else(position, change):
    with tempfile.TemporaryDirectory() as folder:
        journal = write(Home(Path(folder)), ["one"], ["two"], ["three"]).journal
        data = bytearray(journal.read_bytes())
        data[position % len(data)] ^= change
        journal.write_bytes(data)
        try:
            tree = Tree.read(journal.parent, Conversations)
        except DamageError:
            assert journal.read_bytes() == data
        else:
            assert tree.torn
            assert texts(tree) in (["one"], ["one", "two"])


def test_damage_is_named_and_confined_to_its_tree(home):
    journal = write(home, ["one"], ["two"], ["three"]).journal
    other = write(home, ["fine"], key="ses_ba9876543210")
    journal.write_bytes(damaged := journal.read_bytes().replace(b"two", b"TWO"))
    with pytest.raises(DamageError, match=r"journal\.jsonl: line 2 does not match"):
        Store(home, Secrets()).open(ROOT)
    assert journal.read_bytes() == damaged
    assert texts(Tree.read(other.folder)) == ["fine"]


def test_a_full_disk_stops_every_later_write_and_keeps_what_was_there(fs):
    store = Store(Home(Path("/home")), Secrets())
    tree, other = store.create(ROOT), store.create("ses_ba9876543210")
    tree.commit(said("kept"))
    fs.set_disk_usage(fs.get_disk_usage().used + 10)
    with pytest.raises(RecordingError, match="No space left"):
        tree.commit(said("does not fit"))
    fs.set_disk_usage(10**6)
    with pytest.raises(RecordingError):
        other.commit(said("would fit"))
    assert texts(Tree.read(tree.folder)) == ["kept"]


def test_a_secret_reaches_neither_the_files_nor_the_live_state(home):
    store = Store(home, Secrets([KEY]))
    tree = store.create(ROOT)
    cached = history(tree, ROOT, cache=True)
    tree.commit(said(f"use {KEY} now"))
    ref = tree.bodies.put_request(json.dumps({"key": KEY}).encode(), ROOT)
    digest = keep(tree, KEY)
    store.close()
    assert [message.text for message in cached] == texts(Tree.read(tree.folder)) == [f"use {MASK} now"]
    assert (json.loads(tree.body(ref)), is_masked(ref), recall(tree, digest, str)) == (
        {"key": MASK},
        True,
        MASK,
    )
    assert b'0123456789"' not in tree.journal.read_bytes()


@given(st.lists(st.integers(0, 80), max_size=8))
def test_a_secret_is_masked_however_a_stream_splits_it(cuts):
    data, masker = f"a {KEY} b sk-test {KEY}".encode(), StreamMasker(Secrets([KEY]))
    edges = [0, *sorted(cuts), len(data)]
    pieces = [masker.feed(data[start:end]) for start, end in pairwise(edges)]
    assert b"".join([*pieces, masker.flush()]).decode() == f"a {MASK} b sk-test {MASK}"


blocks = st.lists(st.sampled_from([b"a" * 40, b"b" * 33, b"ab" * 50, b"c"]), max_size=8).map(b"".join)


@given(st.lists(st.tuples(blocks, st.sampled_from("xy")), min_size=1, max_size=12))
def test_requests_are_restored_byte_for_byte(requests):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Home(Path(folder)), Secrets())
        tree = store.create(ROOT)
        refs = [tree.bodies.put_request(data, series) for data, series in requests]
        store.close()
        assert [tree.body(ref) for ref in refs] == [data for data, _ in requests]


@given(blocks, blocks)
def test_shared_ends_never_overlap(old, new):
    head, tail = shared_ends(old, new)
    assert head + tail <= min(len(old), len(new))
    assert (old[:head], old[len(old) - tail :]) == (new[:head], new[len(new) - tail :])


def test_disk_follows_new_content_and_a_bad_frame_is_a_gap(home):
    store, random_bytes = Store(home, Secrets()), random.Random(1).randbytes
    tree, body = store.create(ROOT), random_bytes(1 << 20)
    refs = [tree.bodies.put_request((body := body + random_bytes(1000)) + b"]}", ROOT) for _ in range(200)]
    store.close()
    frames = tree.folder / FILE
    assert frames.stat().st_size < 1.05 * len(body)
    frames.write_bytes(frames.read_bytes()[:-1])
    assert tree.body(refs[-2]) == body[:-1000] + b"]}"
    with pytest.raises(DamageError, match="does not verify"):
        tree.body(refs[-1])


def test_the_pending_ledger_lists_a_tree_from_before_its_first_line_until_it_rests(home):
    store = Store(home, Secrets())
    write(home, ["no baseline yet"], key="ses_ba9876543210")
    assert not home.pending.exists()

    store.pending.arm()
    store.create(ROOT).commit(said("hello"))
    assert store.pending.listed() == [ROOT]
    store.close()
    assert store.pending.listed() == []


def test_an_unreadable_ledger_fails_recording_and_is_not_reset(home):
    home.pending.parent.mkdir(parents=True)
    home.pending.write_text("{broken")
    with pytest.raises(RecordingError, match=r"recovery-pending\.json"):
        write(home, ["hello"])
    assert (home.pending.read_text(), home.sessions.exists()) == ("{broken", False)


@given(st.lists(st.sampled_from(["commit", "commit", "defer", "follow", "catch_up", "look"]), max_size=12))
def test_deferred_folds_and_followers_get_each_line_once(moves):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Home(Path(folder)), Secrets())
        tree, heard, expected, unfollow = store.create(ROOT), [], [], None
        for move in moves:
            if move == "commit":
                stamp = tree.commit(said("hi"))
                expected += [stamp] if unfollow else []
            elif move == "defer":
                tree.defer(Conversations)
            elif move == "follow" and not unfollow:
                unfollow = tree.follow(lambda lines: heard.extend(stamp for _, stamp in lines))
            elif move == "catch_up":
                tree.catch_up()
            else:
                assert tree.state(Conversations).count(ROOT) == len(list(tree.raw_lines()))
        if unfollow:
            unfollow()

        assert heard == expected
        assert tree.state(Conversations).count(ROOT) == moves.count("commit")
        store.close()
