"""Tokens times prices, in decimal. What cannot be worked out is unknown, with a guess for cost caps."""

from decimal import Decimal

from cortexfs.config.profiles import Price
from cortexfs.home.model import Model
from cortexfs.providers.usage import Usage, prompt_size
from cortexfs.record.attempts import Billing, Cost, Tokens

ZERO = Decimal(0)
NOT_SERVED = Cost(estimated=ZERO, basis={"source": "not served"})
"""A request that never arrived, or that the provider turned away, is not billed."""

_OWN = "profile"
_MILLION = 1_000_000
_BYTES_PER_TOKEN = 4
_GUESSED_OUTPUT = 1000
_GUESSES = {
    "cacheRead": ("input", Decimal(1)),
    "cacheWrite": ("input", Decimal("1.25")),
    "cacheWrite1h": ("input", Decimal(2)),
    "audioInput": ("input", Decimal(16)),
    "audioOutput": ("output", Decimal(8)),
    "webSearch": ("input", Decimal(10_000)),
}
"""For a category with no price: a multiple of another's, erring on the high side."""


class Rates(Model, frozen=True):
    """USD per million units, by category."""

    source: str
    base: dict[str, Decimal]
    tiers: tuple[tuple[int, dict[str, Decimal]], ...] = ()
    """In rising order: the prices that replace others once the prompt has more than so many tokens."""

    @classmethod
    def of(cls, price: Price) -> "Rates":
        given = {
            "input": price.input,
            "output": price.output,
            "cacheRead": price.cache_read,
            "cacheWrite": price.cache_write,
            "cacheWrite1h": price.cache_write_1h,
        }
        return cls(_OWN, {category: rate for category, rate in given.items() if rate is not None})

    def at(self, prompt: int) -> dict[str, Decimal]:
        rates = self.base
        for start, changes in self.tiers:
            if prompt > start:
                rates = rates | changes
        return rates


def guess_tokens(sent: int, received: int = 0) -> Tokens:
    """Stand-in counts for an attempt without usage, from the bytes of its request and of its reply's text."""
    return Tokens(input=sent // _BYTES_PER_TOKEN, output=max(received // _BYTES_PER_TOKEN, _GUESSED_OUTPUT))


def guess_cost(rates: Rates | None, tokens: Tokens) -> Decimal | None:
    return _charge(rates, tokens, 0)[0] if rates else None


def cost_of(usage: Usage | None, rates: Rates | None, guessed: Tokens, billing: Billing = "api") -> Cost:
    """The cost of one attempt. `guessed` stands in for counts that are missing, and only in the `guess`."""
    usage = usage or Usage({}, None)
    if rates is None:
        return Cost(
            reported=usage.reported, unknown=None if usage.reported is not None else "no price is known"
        )
    tokens = usage.tokens or guessed
    amount, basis, unpriced = _charge(rates, tokens, usage.searches)
    if usage.premium and rates.source != _OWN:
        amount *= usage.premium
        basis["premium"] = str(usage.premium)
    doubt = usage.doubt if usage.tokens else "the provider reported no usage"
    if unpriced and not doubt:
        doubt = f"no {unpriced} price is set"
    if doubt and any(rates.base.values()):
        if usage.reported is not None:
            return Cost(reported=usage.reported)
        if usage.partial:
            amount += _charge(rates, Tokens(output=guessed.output), 0)[0]
        return Cost(guess=amount, unknown=doubt, basis=basis)
    if billing == "subscription":
        return Cost(subscription_equivalent=amount, basis=basis)
    return Cost(estimated=amount, reported=usage.reported, basis=basis)


def _charge(rates: Rates, tokens: Tokens, searches: int) -> tuple[Decimal, dict[str, str], str | None]:
    """The amount, the prices behind it, and a category whose price had to be guessed."""
    prices = rates.at(prompt_size(tokens))
    apart = tokens.reasoning if "reasoning" in prices else 0
    amount, basis, unpriced = ZERO, {"source": rates.source}, None
    for category, count in (
        ("input", tokens.input),
        ("cacheRead", tokens.cache_read),
        ("cacheWrite", tokens.cache_write),
        ("cacheWrite1h", tokens.cache_write_1h),
        ("output", tokens.output - apart),
        ("reasoning", apart),
        ("audioInput", tokens.audio_input),
        ("audioOutput", tokens.audio_output),
        ("webSearch", searches),
    ):
        if count <= 0:
            continue
        if (rate := prices.get(category)) is None:
            other, factor = _GUESSES.get(category, ("input", Decimal(1)))
            rate, unpriced = prices.get(other, ZERO) * factor, category
        else:
            basis[category] = str(rate)
        amount += rate * count
    return amount / _MILLION, basis, unpriced
