"""Option values that have a unit."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta

import click


class _Quantity(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    def __init__(
        self, name: str, units: Mapping[str, int], most: float, make: Callable[[float], object]
    ) -> None:
        self.name, self._units, self._most, self._make = name, units, most, make

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]+)", str(value).lower())
        if not match or match[2] not in self._units:
            self.fail(
                f"{value!r} is not a number with one of the units {', '.join(self._units)}.", param, ctx
            )
        if (amount := float(match[1]) * self._units[match[2]]) > self._most:
            self.fail(f"{value!r} is too large.", param, ctx)
        return self._make(amount)


_BYTES = {f"{unit}{end}": 1024 ** (power + 1) for end in ("", "b", "ib") for power, unit in enumerate("kmgt")}

AGE = _Quantity(
    "age", {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}, 1e10, lambda s: timedelta(seconds=s)
)
SIZE = _Quantity("size", _BYTES, 2**60, int)


def mebibytes(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count / 2**10:.0f} KiB"
