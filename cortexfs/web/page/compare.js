// Two runs side by side.

import { get, path } from "./api.js";
import { costs, spending } from "./costs.js";
import { h } from "./dom.js";
import { duration, when, words } from "./format.js";
import { card, empty, facts, field, form, heading, link, problem, table } from "./widgets.js";

function chooser(rows, chosen) {
  const select = (name, value) => {
    const option = (row) =>
      h(
        "option",
        { value: row.runId, selected: row.runId === value },
        `${when(row.createdAt)} · ${row.title}`,
      );
    return h("select", { name }, rows.map(option));
  };
  return form(
    { class: "row chooser" },
    ({ a, b }) => (location.hash = path`/compare/${a}/${b}`),
    field("Run A", select("a", chosen[0] ?? rows[1].runId)),
    field("Run B", select("b", chosen[1] ?? rows[0].runId)),
    h("button", { class: "primary" }, "Compare"),
  );
}

function side(name, stats) {
  const ending = `${stats.status}${stats.stopReason ? ` (${words(stats.stopReason)})` : ""}`;
  const where = stats.threadId ? path`/threads/${stats.threadId}` : path`/sessions/${stats.sessionId}`;
  return card(
    [`Run ${name} · `, link(where, stats.threadId ?? stats.runId)],
    facts({
      Ending: ending,
      Time: duration(stats.durationMs),
      Steps: stats.byStep.length,
      Record: stats.recording,
    }),
    spending(stats.accounting),
    costs(stats),
  );
}

function differences({ configuration, sameMessage, sameContext }) {
  const value = (key) => (row) => h("code", {}, JSON.stringify(row[key]));
  const columns = [
    ["Setting", (row) => row.path, "text"],
    ["A", value("a")],
    ["B", value("b")],
  ];
  const caveat = (same, text) => !same && h("p", { class: "remark" }, text);
  return card(
    "What differed",
    caveat(sameMessage, "The two runs were given different messages."),
    caveat(sameContext, "The two runs continued different histories."),
    configuration.length ? table(columns, configuration) : empty("Their configuration was the same."),
  );
}

export async function compare(signal, a, b) {
  const rows = (await get("/sessions")).filter((row) => row.runId);
  const top = [
    heading("Compare"),
    card(null, rows.length > 1 ? chooser(rows, [a, b]) : empty("It takes two runs to compare.")),
  ];
  if (!b) return top;
  return get(path`/stats/compare?a=${a}&b=${b}`).then(
    (both) => [
      top,
      h("div", { class: "columns even" }, side("A", both.a), side("B", both.b)),
      differences(both),
    ],
    (error) => [top, problem(error.message)],
  );
}
