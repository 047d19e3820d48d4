"""Seeded damage to valid input. `FUZZ_CASES=20000 pytest tests/chaos/test_parsers.py` searches further."""

import copy
import os
from random import Random

CASES = int(os.environ.get("FUZZ_CASES", "400"))

ODD_BYTES = [b"\0", b"\xff", b"\r", b"\n", b"\r\n", b"\t", b" ", b'"', b"\\", b"\\ud800", b"9" * 5000]
ODD_BYTES += [each.encode() for each in "\ufeff\u2028\x85\x1bé😀"]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    2**70,
    1e308,
    "",
    "x",
    "../x",
    "\0",
    [],
    [None],
    [[]],
    {},
    {"type": "x"},
]


def generators(share=1):
    return map(Random, range(max(1, int(CASES * share))))


def mutated(random, data, words=()):
    """One to three cuts, flips, repeats or insertions."""
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at, length = random.randint(0, len(data)), random.choice([1, 1, 2, 8, 60])
        match random.randrange(6):
            case 0:
                del data[at : at + length]
            case 1:
                data[at : at + 1] = random.randbytes(1)
            case 2:
                data[at:at] = data[(start := random.randint(0, len(data))) : start + length]
            case 3:
                del data[random.choice([at, len(data) - 1]) :]
            case _:
                data[at:at] = random.choice(words if words and random.random() < 0.7 else ODD_BYTES)
    return bytes(data)


def reshaped(random, value):
    """The JSON value with one member removed, or replaced by an odd value or by another member."""
    value = copy.deepcopy(value)
    places = list(_places(value))
    (holder, key), (other, name) = random.choice(places), random.choice(places)
    if random.random() < 0.25:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(random.choice([other[name], random.choice(ODD_VALUES)]))
    return value


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
