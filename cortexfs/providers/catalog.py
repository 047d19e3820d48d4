"""What is known of a model: its prices and its context window.

The table in `genai_prices` is slow to import, so each answer is kept under `data/meta` until it could change.
"""

import logging
import time
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

import msgspec

from cortexfs.config.profiles import Price, Profile
from cortexfs.errors import CortexError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.providers.prices import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_DAY, _QUARTER_HOUR = 86400, 900
_CATEGORIES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cacheRead": "cache_read_mtok",
    "cacheWrite": "cache_write_mtok",
    "cacheWrite1h": "cache_write_1h_mtok",
    "reasoning": "output_reasoning_mtok",
    "audioInput": "input_audio_mtok",
    "audioOutput": "output_audio_mtok",
    "webSearch": "web_searches_kcount",
}
_OTHER_UNITS = ("requests_kcount", "audio_hours", "input_audio_hours", "input_mchars")

logger = logging.getLogger(__name__)


class Listing(Model, frozen=True):
    expires: float
    rates: Rates | None = None
    context_window: int | None = None


class Catalog:
    def __init__(self, home: Home) -> None:
        self._file = home.meta / "prices.json"
        self._listings: dict[str, Listing] | None = None
        self._given: dict[Price, Rates] = {}

    def rates(self, profile: Profile, model: str | None = None) -> Rates | None:
        """The profile's own price, else the table's for `model`, which defaults to the profile's."""
        if profile.api == "scripted" and profile.price is None:
            return Rates("scripted", {"input": Decimal(0), "output": Decimal(0)})
        if profile.price is None:
            return self._listing(profile, model or profile.model or "").rates
        if profile.price not in self._given:
            self._given[profile.price] = Rates.of(profile.price)
        return self._given[profile.price]

    def with_model(self, profile: Profile, model: str) -> Profile:
        """A profile's price was set for its own model, so it yields to the table's for another."""
        other = msgspec.structs.replace(profile, model=model)
        repriced = profile.price and model != profile.model and self._listing(profile, model).rates
        return msgspec.structs.replace(other, price=None) if repriced else other

    def require_price(self, profile: Profile) -> None:
        """A cost cap means nothing for a model without a price."""
        if self.rates(profile) is None:
            raise CortexError(
                f"A cost cap needs a price, and none is known for the model {profile.model!r}. Give the "
                f"profile {profile.name!r} one in config/profiles.json, in USD per million tokens: "
                '"price": {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}.'
            )

    def context_window(self, profile: Profile) -> int | None:
        """A profile with its own address and price serves a model that the table does not describe."""
        if profile.context_window or profile.api == "scripted" or (profile.price and profile.base_url):
            return profile.context_window
        return self._listing(profile, profile.model or "").context_window

    def _listing(self, profile: Profile, model: str) -> Listing:
        if self._listings is None:
            self._listings = self._load()
        key, now = f"{profile.provider or ''} {_place(profile.base_url)} {model}", time.time()
        listing = self._listings.get(key)
        if listing is None or listing.expires <= now:
            listing = _look_up(profile, model, now)
            self._listings = {name: kept for name, kept in self._listings.items() if kept.expires > now}
            self._listings[key] = listing
            self._save()
        return listing

    def _load(self) -> dict[str, Listing]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, Listing])
        except (OSError, ValueError) as error:
            logger.debug("The price cache starts empty: %s", error)
            return {}

    def _save(self) -> None:
        try:
            make_folder(self._file.parent)
            replace_file(self._file, msgspec.json.encode(self._listings), durable=False)
        except OSError as error:
            logger.warning("Cannot keep the price cache %s: %s", self._file, error.strerror)


def _place(url: str | None) -> str:
    """The URL without a login or a query. Its path counts: a router has one for each seller."""
    return (url or "").partition("://")[2].partition("?")[0].rpartition("@")[2]


def _look_up(profile: Profile, model: str, now: float) -> Listing:
    from genai_prices import __version__
    from genai_prices.types import TimeOfDateConstraint

    found = _find(profile, model)
    if found is None:
        return Listing(now - now % _DAY + _DAY)
    provider, info = found
    conditions = [entry.constraint for entry in info.prices] if isinstance(info.prices, list) else []
    period = _QUARTER_HOUR if any(isinstance(entry, TimeOfDateConstraint) for entry in conditions) else _DAY
    prices = info.get_prices(datetime.fromtimestamp(now, UTC))
    rates = _rates(f"genai-prices {__version__} {provider.id}/{info.id}", prices)
    return Listing(now - now % period + period, rates, info.context_window)


def _find(profile: Profile, model: str) -> "tuple[Provider, ModelInfo] | None":
    """The seller is the one that the profile names, else the one at its URL, else the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    # Google lists its models under `models/`, and Claude Code marks a long context with `[1m]`.
    seller, model = profile.provider, model.lower().removeprefix("models/").removesuffix("[1m]")
    if "/" in model and not (seller or profile.base_url):
        seller, model = model.split("/", 1)  # As opencode and PI name a model.
    for clue in ((None, seller, None), (None, None, profile.base_url), (model, None, None)):
        try:
            provider = table.find_provider(*clue)
        except LookupError:
            continue
        break
    else:
        # OpenAI's embedding and audio models carry no maker's mark in their names.
        provider = table.find_provider(None, "openai", None)
    info = provider.find_model(model, all_providers=table.providers)
    return (provider, info) if info else None


def _rates(source: str, prices: "ModelPrice") -> Rates | None:
    from genai_prices.types import TieredPrices

    if prices.input_mtok is None or any(getattr(prices, unit) for unit in _OTHER_UNITS):
        return None
    base: dict[str, Decimal] = {}
    tiers: dict[int, dict[str, Decimal]] = {}
    for category, key in _CATEGORIES.items():
        price = getattr(prices, key)
        if price is None and category in ("cacheRead", "cacheWrite"):
            price = prices.input_mtok  # In the table, no cache price means that cached input is plain input.
        scale = 1000 if key.endswith("_kcount") else 1
        if isinstance(price, TieredPrices):
            base[category] = price.base * scale
            for tier in price.tiers:
                tiers.setdefault(tier.start, {})[category] = tier.price * scale
        elif price is not None:
            base[category] = price * scale
    return Rates(source, base, tuple(sorted(tiers.items())))
