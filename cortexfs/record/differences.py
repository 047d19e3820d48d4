"""What two byte strings share. Every comparison is a bytes method, so no loop here runs once per byte."""

from collections.abc import Iterator, Sequence

Run = tuple[int, int, int]
"""So many new bytes, and then a copy from the old: where it starts, and its length."""

_SHORTEST_RUN = 256
_PROBE = 96
_PRECISION = 16
_MISSES_PER_DOUBLING = 4


def shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """How many bytes the two share at their start and, beyond those, at their end."""
    most = min(len(old), len(new))
    head = _after(old, 0, new, 0, most)
    return head, _before(old, len(old), new, len(new), most - head)


def difference(old: bytes, new: bytes) -> tuple[list[Run], bytes]:
    """The long runs of `new` that are somewhere in `old`, and all its other bytes."""
    runs, fresh, done = [], [], 0
    for at, start, length in _matches(old, new):
        runs.append((at - done, start, length))
        fresh.append(new[done:at])
        done = at + length
    return runs, b"".join([*fresh, new[done:]])


def patch(old: bytes | bytearray, runs: Sequence[Run], fresh: bytes) -> bytes:
    """The inverse of `difference`."""
    pieces: list[bytes | memoryview] = []
    view, used = memoryview(old), 0
    for count, start, length in runs:
        pieces += (fresh[used : used + count], view[start : start + length])
        used += count
    return b"".join([*pieces, fresh[used:]])


def _matches(old: bytes, new: bytes) -> Iterator[tuple[int, int, int]]:
    """Look a few bytes up in `old`, and grow a find both ways: (place in `new`, place in `old`, length).

    A miss costs a pass over `old`, so misses widen the step. Only runs shorter than the step are overlooked.
    """
    done = expected = misses = probe = 0
    while probe + _PROBE <= len(new):
        sample = new[probe : probe + _PROBE]
        ahead = old.find(sample, expected)
        found = ahead if ahead >= 0 else old.find(sample, 0, expected + _PROBE)
        back = forth = 0
        if found >= 0:
            back = _before(old, found, new, probe, min(found, probe - done))
            forth = _after(old, found, new, probe, min(len(old) - found, len(new) - probe))
        if back + forth >= _SHORTEST_RUN:
            yield probe - back, found - back, back + forth
            done, expected, probe = probe + forth, found + forth, probe + forth
        misses += ahead < 0 or back + forth < _SHORTEST_RUN
        probe += _SHORTEST_RUN << misses // _MISSES_PER_DOUBLING


def _after(old: bytes, at: int, new: bytes, to: int, most: int) -> int:
    """How far the two agree from these places on. A bisection, exact to within a few bytes."""
    view, low, high = memoryview(old), 0, most + 1
    while high - low > _PRECISION:
        middle = (low + high) // 2
        if new.startswith(view[at + low : at + middle], to + low):
            low = middle
        else:
            high = middle
    return low


def _before(old: bytes, at: int, new: bytes, to: int, most: int) -> int:
    view, low, high = memoryview(old), 0, most + 1
    while high - low > _PRECISION:
        middle = (low + high) // 2
        if new.endswith(view[at - middle : at - low], 0, to - low):
            low = middle
        else:
            high = middle
    return low
