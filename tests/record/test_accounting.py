from datetime import UTC, datetime
from decimal import Decimal

from cortexfs.record.accounting import Ledger, Totals
from cortexfs.record.attempts import AttemptFinished, AttemptStarted, Cost, Tokens
from cortexfs.record.events import Stamp
from cortexfs.reports.phrases import spend


def totals(*attempts):
    """Each attempt is its call, its status (None while open), its cost and extra fields of its start."""
    ledger, stamp = Ledger(), Stamp(0, datetime.now(UTC))
    for number, (call, status, cost, extra) in enumerate(attempts):
        ledger.apply(AttemptStarted(str(number), call, "ses", "run", "p", "m", "anthropic", **extra), stamp)
        if status:
            ledger.apply(
                AttemptFinished(str(number), status, cost, Tokens(input=10, output=5, reasoning=2)), stamp
            )
    return ledger.total


def test_a_retry_is_another_attempt_of_the_same_call():
    sums = totals(("a", "failed", Cost(Decimal(0)), {}), ("a", "ok", Cost(Decimal("0.1")), {})).accounting()
    assert (sums.calls, sums.attempts, sums.unknown_calls, sums.usd.total) == (1, 2, 0, Decimal("0.1"))


def test_one_unknown_attempt_leaves_the_total_unknown_and_counts_against_caps():
    sums = totals(
        ("a", "failed", Cost(guess=Decimal(2)), {}),
        ("a", "ok", Cost(Decimal(1)), {}),
        ("b", None, None, {}),
    )
    assert (sums.unknown_calls, sums.accounting().usd.total, sums.known, sums.capped) == (2, None, 1, 3)


def test_what_is_known_beside_an_unknown_call_adds_reported_and_estimated_costs():
    sums = totals(
        ("a", "ok", Cost(reported=Decimal(2)), {}),
        ("b", "ok", Cost(Decimal(1)), {}),
        ("c", "ok", Cost(unknown="no price is known"), {}),
    )
    assert spend(sums.accounting()) == "3 calls · cost unknown for 1, $3.00 known"


def test_each_kind_of_money_stays_apart():
    sums = totals(
        ("a", "ok", Cost(Decimal(1), reported=Decimal(2)), {}),
        ("b", "ok", Cost(subscription_equivalent=Decimal(4)), {}),
        ("c", "ok", Cost(Decimal(8)), {"source": "elsewhere"}),
    )
    usd = Totals.sum([sums, Totals()]).accounting().usd
    assert (usd.total, usd.estimated, usd.reported, usd.subscription_equivalent, usd.historical) == (
        2,
        1,
        2,
        4,
        8,
    )
    assert (sums.calls, sums.input, sums.capped) == (2, 20, 6)


def test_an_imported_attempt_of_unknown_cost_is_neither_free_nor_new_spend():
    imported = {"source": "elsewhere"}
    unknown, cut_off = ("a", "ok", Cost(guess=Decimal(2)), imported), ("b", None, None, imported)
    sums = totals(unknown, cut_off, ("c", "ok", Cost(historical=Decimal(1)), imported))
    assert spend(sums.accounting()) == "0 calls · $1.00+? historical"
    assert (sums.historical_unknown, sums.unknown_calls, sums.accounting().usd.total, sums.capped) == (
        2,
        0,
        0,
        0,
    )
    assert spend(totals(("a", "ok", Cost(historical=Decimal(0)), imported)).accounting()) == "0 calls · $0.00"
