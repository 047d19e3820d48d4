// Tokens and money. A cost that is not known is never shown as a total.

import { cost, count, endpoint, usd } from "./format.js";
import { facts, table } from "./widgets.js";

/** What is known to be spent, with what a subscription covered. */
export const known = (money) => money.billed + money.subscriptionEquivalent;

const isImported = (money) => money.historical > 0 || money.historicalUnknown > 0;

export const spending = ({ calls, attempts, unknownCalls, tokens, usd: money }) =>
  facts({
    Billed: cost(money.total, money.billed),
    "Of unknown cost": unknownCalls > 0 && count(unknownCalls, "call"),
    "On a subscription": money.subscriptionEquivalent > 0 && usd(money.subscriptionEquivalent),
    "Before an import": isImported(money) && cost(money.historicalUnknown ? null : money.historical, money.historical),
    Calls: attempts > calls ? `${calls} (${attempts} attempts)` : calls,
    "Input tokens": tokens.input.toLocaleString(),
    "From the cache": tokens.cacheRead.toLocaleString(),
    "Output tokens": tokens.output.toLocaleString(),
  });

/** The cost of one agent, model, step or session. */
export const shareCost = ({ accounting, knownUsd }) =>
  cost(accounting.unknownCalls ? null : knownUsd, knownUsd, accounting.usd.historical, accounting.usd.historicalUnknown);

const shares = (title, name, rows) =>
  table(
    [
      [title, name, "text"],
      ["Calls", ({ accounting }) => accounting.calls || (isImported(accounting.usd) ? "" : 0), "number"],
      ["Cost", shareCost, "number"],
    ],
    rows,
  );

/** Where a run's money went. */
export const costs = (stats) => [
  shares("Agent", (row) => row.name, stats.byAgent),
  shares("Model", (row) => row.name, stats.byModel),
  stats.byStep.length > 1 &&
    shares("Step", (row) => `${row.step}. ${endpoint(row)}`, stats.byStep.slice(0, 100)),
];
