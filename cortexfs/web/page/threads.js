// The list of threads, and the form that starts one.

import { events, get, path, poll, post } from "./api.js";
import { h, region } from "./dom.js";
import { cost, when } from "./format.js";
import { action, card, empty, field, form, heading, link, standing, table } from "./widgets.js";

const COLUMNS = [
  ["Status", standing],
  ["Message", (row) => link(path`/threads/${row.id}`, row.userMessage), "text"],
  ["Template", (row) => row.templateName, "wide"],
  ["Steps", (row) => row.stepCount, "number wide"],
  ["Cost", (row) => cost(row.totalCostUsd, row.knownCostUsd, row.historicalUsd, row.historicalUnknown), "number wide"],
  ["Started", (row) => when(row.createdAt), "wide muted"],
];

async function start({ maxCost, worktree, ...order }) {
  const started = await post("/threads", { ...order, worktree: Boolean(worktree), maxCost: maxCost || null });
  // In a worktree the thread exists only once the workspace's set-up has ended.
  const listening = new AbortController();
  for await (const batch of events(started.runId, listening.signal)) {
    const event = batch.find(({ type }) => type === "thread_started" || type === "result");
    if (!event) continue;
    listening.abort();
    if (event.type === "result") throw new Error(event.error ?? `The run ended: ${event.status}.`);
    return started.threadId;
  }
  throw new Error("The server stopped before the thread began.");
}

async function startForm(signal) {
  const [templates, agents, { workspaces }] = await Promise.all(
    ["/templates", "/agents", "/overview"].map((each) => get(each)),
  );
  const group = (label, choices) =>
    h(
      "optgroup",
      { label },
      choices.map(({ name }) => h("option", {}, name)),
    );
  const folder = { name: "workspace", required: true, list: "workspaces", value: workspaces.at(-1) };
  return form(
    {},
    async (order) => {
      const id = await start(order);
      if (!signal.aborted) location.hash = path`/threads/${id}`;
    },
    field("What should be done?", h("textarea", { name: "message", required: true, rows: 3 })),
    h(
      "div",
      { class: "row" },
      field(
        "Template or agent",
        h("select", { name: "template" }, group("Templates", templates), group("Agents", agents)),
      ),
      field("Workspace folder", h("input", folder)),
      field(
        "Cost limit in USD",
        h("input", { name: "maxCost", type: "number", min: 0, step: "any", placeholder: "none" }),
      ),
    ),
    h(
      "datalist",
      { id: "workspaces" },
      workspaces.map((value) => h("option", { value })),
    ),
    h(
      "div",
      { class: "row" },
      h("button", { class: "primary" }, "Start"),
      h("label", {}, h("input", { type: "checkbox", name: "worktree" }), " In a new Git worktree"),
    ),
  );
}

export async function threads(signal) {
  const list = card();
  const show = region(list, (rows) => (rows.length ? table(COLUMNS, rows) : empty("No threads yet.")));
  const all = h("input", { type: "checkbox", onchange: () => refresh() });
  const refresh = async () => show(await get(`/threads?all=${all.checked}`));
  await poll(signal, refresh);

  const starter = h("div");
  const open = async () => {
    starter.replaceChildren(card("New thread", await startForm(signal)));
    starter.querySelector("textarea").focus();
  };
  const buttons = [
    h("label", { class: "muted" }, all, " Show all"),
    action("New thread", open, "primary"),
  ];
  return [heading("Threads", h("div", { class: "buttons" }, buttons)), starter, list];
}
