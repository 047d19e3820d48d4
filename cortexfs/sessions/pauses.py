"""Providers that have hit a rate or usage limit. Every session honours the pause, also after a restart."""

import asyncio
import hashlib
from datetime import UTC, datetime, timedelta

import msgspec

from cortexfs.config.profiles import Profile
from cortexfs.errors import DamageError, LimitReachedError, RecordingError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home

_FIRST_WAIT, _LONGEST_GUESS = 2, 900
"""Seconds to wait when the provider names no reset: it doubles with each refusal in a row."""
_SHORTEST_WAIT = 0.1
_NAP = 30
"""A reset is a time of day, and a sleeping laptop stops the monotonic clock, so long waits look up often."""


class Pause(Model, frozen=True):
    until: datetime
    cause: str
    refusals: int = 1

    async def wait(self) -> None:
        while (left := (self.until - datetime.now(UTC)).total_seconds()) > 0:
            await asyncio.sleep(min(left, _NAP))


class Pauses:
    def __init__(self, home: Home) -> None:
        self._file = home.meta / "pauses.json"
        try:
            self._pauses = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Pause])
        except FileNotFoundError:
            self._pauses = {}
        except msgspec.DecodeError as error:
            raise DamageError(f"{self._file} is damaged ({error}). Delete it to lift all pauses.") from error

    def current(self, profile: Profile) -> Pause | None:
        pause = self._pauses.get(_account(profile)) if self._pauses else None
        return pause if pause and pause.until > datetime.now(UTC) else None

    def begin(self, profile: Profile, limit: LimitReachedError, cause: str) -> None:
        earlier = self._pauses.get(_account(profile))
        # Sessions that were refused together are one refusal.
        refusals = earlier.refusals + (self.current(profile) is None) if earlier else 1
        guess = min(_FIRST_WAIT * 2 ** (refusals - 1), _LONGEST_GUESS)
        seconds = guess if limit.retry_after is None else max(limit.retry_after, _SHORTEST_WAIT * refusals)
        until = datetime.now(UTC) + timedelta(seconds=seconds)
        self._pauses[_account(profile)] = Pause(
            max(until, earlier.until) if earlier else until, cause, refusals
        )
        self._save()

    def clear(self, profile: Profile) -> None:
        """The provider served a turn, so its next limit starts from the shortest wait."""
        if self._pauses and _account(profile) in self._pauses and not self.current(profile):
            del self._pauses[_account(profile)]
            self._save()

    def _save(self) -> None:
        try:
            make_folder(self._file.parent)
            replace_file(self._file, to_json(self._pauses, indent=2))
        except OSError as error:
            raise RecordingError(f"Cannot write {self._file}: {error.strerror}.") from error


def _account(profile: Profile) -> str:
    """Profiles share a pause when they name one provider, or reach one address with one key or login."""
    address = profile.provider or profile.base_url or profile.api or profile.backend
    return hashlib.sha256(f"{address} {profile.api_key_env}".encode()).hexdigest()[:12]
