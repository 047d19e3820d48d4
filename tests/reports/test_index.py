import json
from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from cortexfs.home.paths import Home
from cortexfs.reports.index import Index
from cortexfs.reports.summaries import Summary, add_to_index
from cortexfs.reports.views import Projector


def row(key, padding=0):
    return json.dumps({"key": key, "padding": "x" * padding}, separators=(",", ":")).encode()


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from([0, 7, 65_500, 300_000])), max_size=12))
def test_the_last_row_of_each_tree_comes_back_newest_first(tmp_path_factory, writes):
    index = Index(Home(tmp_path_factory.mktemp("home")))
    index.replace([], [])
    expected = {}
    for key, padding in writes:
        index.add(row(key, padding), [])
        expected.pop(key, None)
        expected[key] = row(key, padding)
    assert list(index.rows()) == list(reversed(expected.items()))


def test_the_log_does_not_grow_with_rewrites(home):
    index = Index(home)
    index.replace([], [])
    for _ in range(500):
        index.add(row("a", 10_000), [])
    assert (home.index / "trees.jsonl").stat().st_size < 1_100_000


def test_a_row_after_a_torn_one_is_whole(home):
    index = Index(home)
    index.replace([row("a")], [])
    with (home.index / "trees.jsonl").open("ab") as log:
        log.write(b'{"ke')
    index.add(row("b"), [])
    assert [key for key, _ in index.rows()] == ["b", "a"]


def test_old_trees_that_a_merge_appended_are_put_in_order(home):
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    keys = [f"ses_{number:012}" for number in range(200)]
    for key in keys:
        (home.sessions / key).mkdir(parents=True)
        (home.sessions / key / "journal.jsonl").write_text("x")
    Index(home).replace([], [])
    add_to_index(home, *(Summary(key, 1, long_ago - timedelta(days=age)) for age, key in enumerate(keys)))
    assert Projector(home).survey() == []
    assert [key for key, _ in Index(home).rows()] == keys


def test_a_name_leads_to_every_tree_that_has_it(home):
    index = Index(home)
    index.replace([], [("thr_1", "a"), ("thr_2", "a")])
    index.add(row("b"), [("thr_1", "b"), ("thr_1", "a")])
    assert index.keys_for("thr_1") == ["a", "b"]
    assert index.keys_for("thr_3") == []
