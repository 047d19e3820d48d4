import re

import pytest

from cortexfs.text import shorten


@pytest.mark.parametrize("length", [0, 98, 99, 1050, 200_000])
@pytest.mark.parametrize("limit", [51, 100])
def test_both_ends_stay_within_the_limit_and_the_rest_is_counted(length, limit):
    text = f"<{'x' * length}>"
    cut = shorten(text, limit)
    head, count, tail = re.fullmatch(r"(<x*)(?:\n\[… (.+) characters left out …\]\n)?(x*>)", cut).groups("0")
    assert len(cut) <= limit
    assert len(head) + int(count.replace(",", "")) + len(tail) == len(text)
    assert (cut is text) == (len(text) <= limit)


def test_a_limit_with_no_room_leaves_the_note_alone():
    assert shorten("x" * 100, 0) == "\n[… 100 characters left out …]\n"
