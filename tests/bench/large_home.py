"""Fills a Home quickly: one real session is copied, with other ids, times and text in each copy."""

import itertools
import random
import re
import string
from datetime import UTC, datetime, timedelta

import msgspec

from cortexfs.record import lines
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.reports.index import Index
from cortexfs.reports.spend import SLOT
from cortexfs.reports.summaries import read_summary
from cortexfs.reports.views import Projector
from cortexfs.reports.words import Words, words_row
from cortexfs.threads.recovery import clean
from tests.bench.server import TEXT as REPLY

PROMPT = "filler " * 439
"""With the model's reply, a session has 4 KB of text."""
APART = timedelta(minutes=5)
TIME = re.compile(rb'(?<=")\d{4}-\d\d-\d\dT[\d:.]+Z(?=")')


def prose(chance, length):
    """Made-up words, as unevenly frequent as those of a real language."""
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 9))) for _ in range(30_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    return " ".join(chance.choices(words, cum_weights=weights, k=length // 5))


def multiply(home, key, count):
    """Copy the session `key`, which was sent `PROMPT`, until there are `count`."""
    now = datetime.now(UTC)
    store = Store(home, Secrets(), Projector(home))
    with store.holding(key) as tree:
        clean(home, tree, now + timedelta(days=30))
    store.close()
    summary = read_summary(home, key)
    names = [path.name for path in tree.folder.iterdir()]
    originals = {name: TIME.sub(b"@TIME@", (tree.folder / name).read_bytes()) for name in names}
    originals["row"] = TIME.sub(b"@TIME@", msgspec.json.encode(summary))
    originals["row"] = originals["row"].replace(b'"at":"@TIME@"', b'"at":"@SLOT@"')
    chance = random.Random(0)
    text, rows, aliases, words = prose(chance, 4_000_000), [], [], []
    for age in range(count - 1, 0, -1):
        at, start = now - timedelta(days=8) - age * APART, chance.randrange(len(text) - 4096)
        root, thread, said = chance.randbytes(6).hex(), f"thr_{age:08x}", text[start : start + 4096]
        changes = {
            key[4:]: root,
            summary.threads[0].id: thread,
            PROMPT.strip(): said[: len(PROMPT) - 1],
            REPLY: said[-len(REPLY) :],
            "@TIME@": f"{at:%FT%T.%f}Z",
            "@SLOT@": f"{datetime.fromtimestamp(at.timestamp() // SLOT * SLOT, UTC):%FT%T}Z",
        }
        row, size = _write_copy(home.sessions / f"ses_{root}", originals, changes)
        rows.append(row.replace(b'"size":%d' % summary.size, b'"size":%d' % size))
        aliases.append((thread, f"ses_{root}"))
        words.append((f"ses_{root}", words_row(f"ses_{root}", size, said)))
    index = Index(home)
    index.replace([*rows, msgspec.json.encode(summary)], [*aliases, *summary.aliases()])
    Words(home).add(words)


def _write_copy(folder, originals, changes):
    """Returns the copy's row for the index, and the length of its journal."""
    pairs = [(old.encode(), new.encode()) for old, new in changes.items()]

    def changed(data):
        for old, new in pairs:
            data = data.replace(old, new)
        return data

    files = {name: data if name == "bodies.bin" else changed(data) for name, data in originals.items()}
    row, head, journal = files.pop("row"), lines.GENESIS, []
    for line in files["journal.jsonl"].splitlines(keepends=True):
        journal.append(lines.seal(head, line[line.index(b'"at"') :]))
        head = lines.hash_of(journal[-1])
    files["journal.jsonl"] = b"".join(journal)
    folder.mkdir()
    for name, data in files.items():
        (folder / changed(name.encode()).decode()).write_bytes(data)
    return row, len(files["journal.jsonl"])
