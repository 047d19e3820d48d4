"""Bars and timelines in plain characters."""

from datetime import datetime
from decimal import Decimal

WIDTH = 24
_EIGHTHS = " ▏▎▍▌▋▊▉"


def bar(value: Decimal, largest: Decimal) -> str:
    if not value:
        return ""
    full, part = divmod(max(round(value / largest * WIDTH * 8), 1), 8)
    return ("█" * full + _EIGHTHS[part]).rstrip()


def span(start: datetime, end: datetime, first: datetime, last: datetime) -> str:
    """Where `start` to `end` lies between `first` and `last`."""
    whole = (last - first).total_seconds() or 1
    left = min(int((start - first).total_seconds() / whole * WIDTH), WIDTH - 1)
    right = max(round((end - first).total_seconds() / whole * WIDTH), left + 1)
    return ("·" * left + "█" * (right - left)).ljust(WIDTH, "·")
