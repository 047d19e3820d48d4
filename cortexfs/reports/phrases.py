"""Endings and money in words, the same in a terminal and in a chat."""

from decimal import Decimal

from cortexfs.record.accounting import ZERO, Accounting


def usd(amount: Decimal | float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:.2f}"


def cost(
    total: Decimal | None, known: Decimal, historical: Decimal = ZERO, historical_unknown: int = 0
) -> str:
    """While some call's cost is unknown, or still to come, only a lower bound can be given.

    What was imported is no spend here, but it was not free.
    """
    own = f"{usd(known)}+?" if total is None else usd(total)
    imported = _imported(historical, historical_unknown)
    return f"{own} + " * (total != 0) + imported if imported else own


def _imported(known: Decimal, unknown: int) -> str:
    return f"{usd(known)}{'+?' * bool(unknown)} historical" if known or unknown else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def verdict(status: str, reason: str | None, approved: bool | None) -> str:
    """How work stands or ended, such as `completed, not approved (max_iterations)`."""
    judged = {True: ", approved", False: ", not approved", None: ""}[
        approved if status == "completed" else None
    ]
    return status + judged + (f" ({reason})" if reason not in (None, status, "approved") else "")


def spend(accounting: Accounting) -> str:
    money, calls = accounting.usd, accounting.calls
    parts = [f"{calls} call{'s' * (calls != 1)}"]
    imported = _imported(money.historical, money.historical_unknown)
    if money.total is None:
        known = f", {usd(money.billed)} known" if money.billed else ""
        parts.append(f"cost unknown for {accounting.unknown_calls}{known}")
    elif money.total or not (money.subscription_equivalent or imported):
        parts.append(usd(money.total))
    if money.subscription_equivalent:
        parts.append(f"worth {usd(money.subscription_equivalent)} on a subscription")
    if imported:
        parts.append(imported)
    return " · ".join(parts)
