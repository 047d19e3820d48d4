"""The pending-recovery ledger: which trees were written since the last verified pass.

A tree is listed before its journal changes, so recovery after a crash need look at no other. A ledger that
is missing, malformed or unreadable proves nothing, and then every tree is examined.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

from cortexfs.errors import RecordingError
from cortexfs.home.files import make_folder, replace_file, sync_folder
from cortexfs.home.model import Shape, to_json
from cortexfs.home.paths import Home


class _Ledger(Shape, frozen=True):
    version: Literal[1]
    owners: list[str]


class PendingLedger:
    def __init__(self, home: Home) -> None:
        self._path = home.pending

    def listed(self) -> list[str] | None:
        """The trees that need recovery, or None if that is unknown."""
        try:
            return self._read()
        except RecordingError:
            return None

    def add(self, key: str, settled: Iterable[str] = ()) -> None:
        """List a tree, and drop those that have come to rest. An absent ledger stays absent."""
        owners = self._read()
        if owners is not None and (wanted := {*owners}.difference(settled) | {key}) != {*owners}:
            self.arm(wanted)

    def settle(self, keys: Iterable[str]) -> None:
        owners = self._read()
        if owners is not None and len(left := {*owners}.difference(keys)) < len(owners):
            self.arm(left)

    def arm(self, keys: Iterable[str] = ()) -> None:
        """Declare that every tree but these is at rest."""
        make_folder(self._path.parent)
        replace_file(self._path, to_json(_Ledger(1, sorted(keys)), indent=2))

    def invalidate(self) -> None:
        """Make the next owner examine every tree, as it must once trees have arrived from elsewhere."""
        if self._path.exists():
            self._path.unlink()
            sync_folder(self._path.parent)

    def _read(self) -> list[str] | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Ledger).owners
        except FileNotFoundError:
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise RecordingError(
                f"{self._path} cannot be read ({error}), so nothing new can be recorded. "
                "Delete it and start again: every session is then checked."
            ) from error
