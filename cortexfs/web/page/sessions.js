// Sessions: the list, and one session's evidence beside its tree.

import { get, path, pause, poll, post } from "./api.js";
import { costs, shareCost, spending } from "./costs.js";
import { fill, h, region, svg } from "./dom.js";
import { cost, duration, usd, when } from "./format.js";
import * as ui from "./widgets.js";

const MOST_ROWS = 300;
const TOTAL_KEEPS_MS = 60_000;

const COLUMNS = [
  ["Status", ui.standing],
  ["Title", (row) => ui.link(path`/sessions/${row.id}`, row.title || row.id), "text"],
  ["Workspace", (row) => row.workspace?.name, "wide"],
  ["Sessions", (row) => row.sessions, "number wide"],
  ["Cost", (row) => cost(row.costUsd, row.knownCostUsd, row.historicalUsd, row.historicalUnknown), "number wide"],
  ["Started", (row) => when(row.createdAt), "wide muted"],
];

/**
 * The Home's total is read from its whole index, so the list never waits for it. Returns its element, and
 * the function that takes each version of the list: a change there, or else a minute, brings a new total.
 */
function homeTotal() {
  const element = h("div", {}, ui.empty("Adding up…"));
  const show = region(element, ({ accounting, failure }) => (failure ? ui.problem(failure) : spending(accounting)));
  let [counted, countedAt, busy] = [null, 0, false];
  async function update(rows) {
    const [now, began] = [JSON.stringify(rows), performance.now()];
    if (busy || (now === counted && began - countedAt < TOTAL_KEEPS_MS)) return;
    busy = true;
    try {
      show({ accounting: (await get("/stats")).accounting });
      [counted, countedAt] = [now, began];
    } catch (error) {
      show({ failure: error.message });
    }
    await pause(10 * (performance.now() - began));
    busy = false;
  }
  return [element, update];
}

export async function sessions(signal) {
  const list = ui.card();
  const show = region(list, (rows) => (rows.length ? ui.table(COLUMNS, rows) : ui.empty("No sessions yet.")));
  const all = h("input", { type: "checkbox", onchange: () => refresh() });
  const [total, updateTotal] = homeTotal();
  async function refresh() {
    const rows = await get(`/sessions?all=${all.checked}`);
    show(rows);
    updateTotal(rows);
  }
  await poll(signal, refresh);
  const toggle = h("label", { class: "buttons muted" }, all, "Show all");
  return [ui.heading("Sessions", toggle), ui.card("This Home in all", total), list];
}

const elapsed = ({ startedAt, endedAt }) => endedAt && duration(new Date(endedAt) - new Date(startedAt));

/** Only sessions that made calls have a share, so one whose parent made none goes under the root. */
function tree([shares, root, current]) {
  const plain = (id) => id.split(".")[0];
  const known = new Set(shares.map((share) => plain(share.sessionId)));
  const parentOf = ({ parentId }) => parentId && (known.has(plain(parentId)) ? plain(parentId) : plain(root));
  const all = known.has(plain(root)) ? shares : [{ sessionId: root, parentId: null }, ...shares];
  const children = Map.groupBy(all, parentOf);
  const branch = (parent) => {
    const below = children.get(parent) ?? [];
    const items = below
      .filter((share, index) => index < MOST_ROWS || share.sessionId === current)
      .map((share) => {
        const address = { class: "item", href: path`#/sessions/${share.sessionId}`, title: share.title };
        const label = [
          share.parentId ? share.agent : "root",
          share.accounting && ui.muted(shareCost(share)),
        ];
        const item = h("a", { ...address, "aria-current": share.sessionId === current && "page" }, label);
        return h("li", {}, item, branch(plain(share.sessionId)));
      });
    const rest =
      below.length > items.length && h("li", { class: "muted" }, `and ${below.length - items.length} more`);
    return below.length > 0 && h("ul", { class: !parent && "tree" }, items, rest);
  };
  return branch(null);
}

/** What was said, in order. A tool's result goes with its call. */
function entries({ messages, tools }) {
  const rows = new Map(tools.map((row) => [row.callId, row]));
  const calls = new Map();
  const found = messages.flatMap((message) => {
    const { role = message.type } = message;
    if (role === "user") return [{ role, text: message.text }];
    if (role === "tool") return (Object.assign(calls.get(message.call) ?? {}, { result: message }), []);
    return message.parts.map((part) => {
      if (part.type !== "tool_call")
        return { role: part.type === "text" ? role : part.type, text: part.text };
      return calls.set(part.id, { role: "tool", call: part, row: rows.get(part.id) }).get(part.id);
    });
  });
  return found.map((entry, index) => ({ ...entry, index })).filter((entry) => entry.call || entry.text);
}

function entry({ role, text, call, row, result }) {
  if (role === "reasoning") return ui.disclosure(ui.muted("Reasoning"), () => ui.block(text, "prose"));
  if (role !== "tool") {
    const who = role === "user" ? "Prompt" : "Reply";
    return h("article", { class: `message ${role}` }, h("header", {}, who), ui.block(text, "prose"));
  }
  const state = result ? result.isError && ui.badge("failed") : ui.badge("running", "no result yet");
  const title = [
    h("strong", {}, call.name),
    state,
    h("span", { class: "text mono" }, row?.summary),
    row && ui.muted(elapsed(row)),
  ];
  return ui.disclosure(title, () => [ui.block(call.arguments), result && ui.block(result.text)]);
}

function attempt(id, row) {
  const title = [
    h("span", { class: "muted number" }, row.number),
    ui.badge(row.status),
    h("span", { class: "text" }, [row.model, row.purpose, row.error].filter(Boolean).join(" · ")),
    ui.muted([elapsed(row), usd(row.costUsd)].filter(Boolean).join(" · ")),
  ];
  return ui.disclosure(title, async () => {
    const { request, response } = await get(path`/sessions/${id}/attempts/${row.id}`);
    const body = (label, text) => [
      h("h2", {}, label),
      text == null ? ui.empty("Not recorded.") : ui.block(text),
    ];
    return [
      ui.facts({ Address: row.url, Status: row.httpStatus, Gap: row.gap }),
      body("Request", request),
      body("Response", response),
    ];
  });
}

function timeline(spans) {
  if (!spans.length) return ui.empty("Nothing has run yet.");
  const shown = spans.toSorted((a, b) => new Date(a.startedAt) - new Date(b.startedAt)).slice(-MOST_ROWS);
  const ends = shown.map((span) => new Date(span.endedAt ?? Date.now()));
  const first = new Date(shown[0].startedAt);
  const share = (milliseconds) => (100 * milliseconds) / (Math.max(...ends) - first || 1);
  const bar = (span) => {
    const start = new Date(span.startedAt);
    const [x, width] = [
      Math.min(share(start - first), 99.4),
      Math.max(share(ends[shown.indexOf(span)] - start), 0.6),
    ];
    return svg(
      "svg",
      { class: `timeline ${span.kind}` },
      svg("rect", { x: `${x}%`, width: `${width}%`, height: 10, rx: 2 }),
    );
  };
  return ui.table(
    [
      ["What", (span) => span.label],
      ["When", bar, "text"],
      ["Time", elapsed, "number"],
    ],
    shown,
  );
}

function spans(view, stats) {
  const children = stats.bySession.filter((share) => view.children.includes(share.sessionId));
  return [
    ...view.attempts.map((row) => ({ ...row, label: "model call", kind: row.error ? "failed" : "running" })),
    ...view.tools.map((row) => ({ ...row, label: row.name, kind: row.isError ? "failed" : "ok" })),
    ...children.map((share) => ({ ...share, label: share.agent, kind: "running" })),
  ];
}

function about(view) {
  const thread = view.runs.at(-1)?.threadId;
  return ui.facts({
    Agent: view.agent,
    Session: view.id,
    Thread: thread && ui.link(path`/threads/${thread}`, thread),
    Started: when(view.createdAt),
    Unread: view.inbox.map((mail) => mail.text).join(" · "),
  });
}

export async function session(signal, id) {
  const root = id.replace(/^(ses_\w{12})\w*/, "$1");
  const [title, state, family, facts] = ["h1", "span", "nav", "div"].map((tag) => h(tag));
  const [transcript, showEntries] = ui.tail(
    (each) => `${each.index} ${Boolean(each.result)} ${Boolean(each.row)}`,
    entry,
  );
  const [attempts, showAttempts] = ui.tail(
    (row) => `${row.id} ${row.status}`,
    (row) => attempt(id, row),
  );
  const [showTree, showAbout] = [region(family, tree), region(facts, about)];
  const cancel = ui.action(
    "Cancel",
    async () => {
      if (await ui.confirmed("Cancel this session's work and that of its children?", "Cancel it")) {
        await post(path`/sessions/${id}/cancel`).then(refresh);
      }
    },
    "danger",
  );
  let [view, stats] = [];

  async function refresh() {
    [view, stats] = await Promise.all([get(path`/sessions/${id}`), get(path`/stats/runs/${root}`)]);
    fill(title, view.title || id);
    fill(state, ui.standing(view));
    cancel.hidden = !["running", "queued", "waiting"].includes(view.status);
    showTree([stats.bySession, root, id]);
    showAbout({ ...view, messages: null, tools: null, attempts: null });
    showEntries(entries(view));
    showAttempts(view.attempts);
  }

  await poll(signal, refresh);
  const steer = ui.messenger("Steer this session", (text) =>
    post(path`/sessions/${id}/steer`, { text }).then(refresh),
  );
  const panels = ui.tabs({
    Transcript: [
      !view.messages.length && view.children.length > 0 && ui.empty("Its children hold the conversation."),
      transcript,
      steer,
    ],
    Attempts: attempts,
    Timeline: () => timeline(spans(view, stats)),
    Costs: () => [
      h("h2", {}, "This session with its children"),
      spending(view.accounting),
      h("h2", {}, "The whole tree"),
      costs(stats),
    ],
  });
  return [
    h("div", { class: "heading" }, title, state, h("div", { class: "buttons" }, cancel)),
    h(
      "div",
      { class: "columns" },
      ui.card("Session tree", family),
      h("div", {}, ui.card(null, facts), ui.card(null, panels)),
    ),
  ];
}
