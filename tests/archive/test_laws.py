"""Properties of merging, over generated histories."""

import asyncio
import itertools
import shutil
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from cortexfs.archive.deleting.removal import delete_session
from cortexfs.archive.merging.decisions import Versions
from cortexfs.archive.merging.tasks import combine_ledgers, combine_tasks, document
from cortexfs.archive.merging.trees import TreeMerge
from cortexfs.backlog.records import Delivery, Ledger
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home
from cortexfs.record.attempts import AttemptFinished, AttemptStarted, Cost
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store, all_keys
from cortexfs.record.tree import Tree
from cortexfs.reports.stats import home_stats
from cortexfs.reports.views import Projector
from cortexfs.sessions.events import SessionCreated

HOMES = st.integers(0, 2)
STEPS = st.lists(
    st.tuples(st.sampled_from(["new", "work", "work", "merge", "delete"]), HOMES, st.integers(0, 5)),
    max_size=14,
)


def work(home, key, number):
    store = Store(home, Secrets(), Projector(home))
    tree = store.open(key) if (home.sessions / key).exists() else store.create(key)
    if not tree.size:
        tree.commit(SessionCreated(key, "main", "title"))
    request = tree.bodies.put(str(number).encode())
    tree.commit(
        AttemptStarted(f"att_{number}", f"call_{number}", tree.root, "run", "p", "m", "api", request=request)
    )
    tree.commit(AttemptFinished(f"att_{number}", "ok", Cost(estimated=Decimal(2**number))))
    store.close()


def merge(target, source):
    merging = TreeMerge(source, target)
    merging.apply()
    return merging.new


def heads(home):
    trees = [Tree.read(home.sessions / key) for key in all_keys(home)]
    assert all(
        f"att_{tree.body(event.request).decode()}" == event.id
        for tree in trees
        for event, _ in tree.scan(AttemptStarted)
    )
    return sorted(tree.head for tree in trees)


@settings(max_examples=20)
@given(STEPS)
def test_any_order_gives_the_same_versions_and_spend_and_a_repeat_changes_nothing(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("homes")
    homes, spent = [Home(folder / name) for name in "abc"], 1
    work(homes[0], "ses_000000000000", 0)
    for home in homes[1:]:
        shutil.copytree(homes[0].root, home.root)
    deleted = [set(), set(), set()]
    for number, (action, at, choice) in enumerate(steps, 1):
        keys = sorted(all_keys(homes[at]))
        if action == "merge":
            merge(homes[at], homes[(at + 1 + choice % 2) % 3])
        elif action == "delete" and keys:
            doomed = keys[choice % len(keys)]
            deleted[at].add(Tree.read(homes[at].sessions / doomed).head)
            asyncio.run(delete_session(homes[at], doomed))
        else:
            work(
                homes[at],
                f"ses_{number:012}" if action == "new" or not keys else keys[choice % len(keys)],
                number,
            )
            spent += 2**number

    outcomes = []
    for number, order in enumerate(itertools.permutations(homes)):
        target = Home(folder / str(number))
        for source in order:
            merge(target, source)
        assert [merge(target, source) for source in order] == [[], [], []]
        outcomes.append((heads(target), home_stats(target).accounting.usd.total))
    assert outcomes == [(outcomes[0][0], spent)] * 6
    for home, gone in zip(homes, deleted, strict=True):
        merge(home, target)
        assert (gone & {*heads(home)}, home_stats(home).accounting.usd.total) == (set(), spent)


ROW = st.fixed_dictionaries(
    {},
    optional={
        "priority": st.sampled_from(["low", "high"]),
        "status": st.just("done"),
        "claimed-by": st.sampled_from(["a", "b"]),
        "depends-on": st.lists(st.sampled_from("xyz"), unique=True, min_size=1),
    },
)
FILES = st.dictionaries(st.sampled_from(["t1", "t2", "t3"]), ROW).map(
    lambda rows: (
        document(None).extended([{"id": id, "text": id, **row} for id, row in rows.items()]).text.encode()
    )
)


@given(FILES, FILES, FILES)
def test_merging_tasks_twice_changes_nothing_and_never_mixes_two_states(base, ours, theirs):
    merged = combine_tasks(Versions(base, ours, theirs)).content
    assert combine_tasks(Versions(base, merged, theirs)).content == merged
    sides = document(ours).rows + document(theirs).rows
    states = {(row["id"], row.get("status"), row.get("claimed-by")) for row in sides}
    assert all(
        (row["id"], row.get("status"), row.get("claimed-by")) in states for row in document(merged).rows
    )


def test_dependencies_merge_as_sets_in_a_file_saved_on_windows():
    base, ours, theirs = (
        f"\ufeff- id: t\r\n  text: x\r\n  depends_on: [{names}]\r\n".encode()
        for names in ("a, b", "a, b, c", "b, d")
    )
    merged = combine_tasks(Versions(base, ours, theirs))
    assert (document(merged.content).rows[0]["depends-on"], merged.conflicts) == (["b", "c", "d"], ())


def test_a_verdict_never_passes_to_another_delivery():
    def ledger(delivered_at, verdict="pending"):
        return to_json(Ledger("m", "app", {"t": Delivery("t", "completed", delivered_at, verdict)}))

    redelivered = combine_ledgers(Versions(ledger("1"), ledger("2"), ledger("1", "accepted")))
    assert (redelivered.content, redelivered.conflicts) == (ledger("2"), ("t",))
    judged = combine_ledgers(Versions(None, ledger("1"), ledger("1", "accepted")))
    assert (b"accepted" in judged.content, judged.conflicts) == (True, ())
