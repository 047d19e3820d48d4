// One thread: where it stands in its template, its steps, and what can be done about it.

import { events, get, path, poll, post } from "./api.js";
import { known } from "./costs.js";
import { fill, h, region } from "./dom.js";
import { cost, count, duration, endpoint, headline, usd, when, words } from "./format.js";
import { END, graph } from "./graph.js";
import { questionList } from "./questions.js";
import * as ui from "./widgets.js";

const ACTIVITY_LINES = 5;
// Where the server cut a long output. One line has room only for what comes before it.
const LEFT_OUT = /\[… [\d,]+ characters left out/;

const isLive = ({ status }) => status === "running" || status === "waiting";

function summary(view) {
  const money = view.accounting.usd;
  const remark = (text) => text && h("p", { class: "remark" }, text);
  const failed = view.note && ["failed", "aborted"].includes(view.status);
  return [
    ui.facts({
      Template: view.templateName,
      Steps: view.steps.length,
      Cost: cost(view.totalCostUsd, known(money), money.historical, money.historicalUnknown),
      Started: when(view.createdAt),
      "Ended by": words(view.stopReason),
      Workspace: view.workspace?.worktree?.branch ?? view.workspace?.name,
      Changes: view.undone ? "undone" : view.landed && "landed",
      Session: ui.link(path`/sessions/${view.sessionId}`, view.sessionId),
      Parent: view.parentId && ui.link(path`/threads/${view.parentId}`, view.parentId),
      Children:
        view.children.length > 0 && view.children.map((id) => [ui.link(path`/threads/${id}`, id), " "]),
    }),
    failed ? ui.problem(view.note) : remark(view.note),
    view.warnings.map(remark),
  ];
}

/** For each node of the graph: how often it ran, and whether it does now. */
function marks(view) {
  const found = { [END]: { state: view.status === "completed" ? "visited" : null } };
  for (const step of view.steps) {
    const runs = (found[endpoint(step)]?.runs ?? 0) + 1;
    const active = isLive(view) && isLive(step);
    found[endpoint(step)] = {
      runs,
      state: active ? "active" : "visited",
      note: active ? step.status : count(runs, "run"),
    };
  }
  const last = view.steps.at(-1);
  if (view.gate && last) Object.assign(found[endpoint(last)], { state: "active", note: "needs you" });
  return found;
}

function stepRow(id, step) {
  const detail = async () => {
    const { output, modifiedFiles } = (await get(path`/threads/${id}`)).steps.find(
      (each) => each.step === step.step,
    );
    return [
      output && ui.block(output, "prose"),
      modifiedFiles.length > 0 && h("p", { class: "muted" }, `Changed ${modifiedFiles.join(", ")}`),
      ui.link(path`/sessions/${step.sessionId}`, "Transcript and tool calls"),
    ];
  };
  const done = step.status === "completed";
  return ui.disclosure(
    [
      h("span", { class: "muted number" }, step.step),
      h("strong", {}, endpoint(step)),
      !done && ui.badge(step.status),
      h("span", { class: "text" }, step.output?.split(LEFT_OUT, 1)),
      done &&
        h("span", { class: "muted number wide" }, `${duration(step.durationMs)} · ${usd(step.costUsd)}`),
    ],
    detail,
  );
}

/** A task's work is landed with its project, and a child thread's with its parent. */
const branchToLand = (view) =>
  !(view.landed || view.parentId || view.metadata.taskId) && view.workspace?.worktree?.branch;

function controls(id, { status, branch }, refresh) {
  const act = (verb) => post(`${path`/threads/${id}`}/${verb}`, {}).then(refresh);
  if (isLive({ status })) {
    const cancel = async () =>
      (await ui.confirmed("Cancel this thread and all that it started?", "Cancel it")) && act("cancel");
    return ui.action("Cancel", cancel, "danger");
  }
  if (["failed", "cancelled"].includes(status)) return ui.action("Resume", () => act("resume"));
  const land = async () => (await ui.confirmed(`Merge ${branch} into your checkout?`, "Land it")) && act("land");
  return status === "completed" && branch && ui.action("Land", land);
}

/** The latest tool calls of a run, for as long as it goes on. */
async function showActivity(element, { runId, artifactPath }, signal) {
  let lines = [];
  try {
    for await (const batch of events(runId, signal)) {
      for (const event of batch) {
        if (event.type === "step_started") lines = [];
        if (event.type === "tool_started")
          lines.push(`${event.agent}: ${event.name} ${event.summary.replace(artifactPath, "the artifact")}`);
        if (event.type === "waiting" && event.until)
          lines.push(`Waiting until ${when(event.until)}: ${event.text}`);
      }
      lines = lines.slice(-ACTIVITY_LINES);
      fill(
        element,
        lines.map((line) => h("div", {}, line)),
      );
    }
  } catch (error) {
    if (!signal.aborted) console.warn(error);
  }
  fill(element);
}

function contents(id, steps) {
  const text = async (part, draw, nothing) => draw(await get(`${path`/threads/${id}`}/${part}`)) || ui.empty(nothing);
  const written = ({ artifact }) => artifact && ui.block(artifact);
  return ui.tabs({
    Steps: steps,
    Artifact: () => text("artifact", written, "No finished step has written to the artifact."),
    Changes: () => text("diff", ui.changes, "The thread has changed nothing in its workspace."),
  });
}

/** A question may have opened since the last refresh, and the text must not answer it. */
const tell = (id, text) => post(path`/threads/${id}/reply`, { text, decides: false });

export async function thread(signal, id) {
  const [title, state, buttons, about, picture] = ["h1", "span", "div", "div", "div"].map((tag) => h(tag));
  const [activity, unread, request] = [h("div", { class: "activity mono muted" }), h("div"), h("div")];
  const [steps, showSteps] = ui.tail(
    (step) => `${step.step} ${step.status}`,
    (step) => stepRow(id, step),
  );
  const [asked, showAsked] = questionList(() => refresh());
  const reply = ui.messenger("Tell the thread something", (text) => tell(id, text).then(refresh));
  const showAbout = region(about, summary);
  const showRequest = region(request, ui.remainder);
  const showButtons = region(buttons, (now) => controls(id, now, refresh));
  const showGraph = region(picture, ([diagram, marked]) => graph(diagram, (node) => marked[node]));
  let following;

  async function refresh() {
    const { thread: view, graph: diagram } = await get(path`/threads/${id}/graph?outputLimit=320`);
    const waiting = view.status === "waiting" || view.questions.length ? await get("/questions") : [];
    fill(title, headline(view.userMessage));
    fill(state, ui.standing(view));
    fill(
      unread,
      view.metadata.pendingMessages.map((text) => h("p", { class: "muted" }, `Not yet read: ${text}`)),
    );
    showAbout({ ...view, steps: { length: view.steps.length } });
    showButtons({ status: view.status, branch: branchToLand(view) });
    showRequest(view.userMessage);
    showGraph([diagram, marks(view)]);
    const open = waiting.filter(
      (each) => each.threadId === id || view.questions.some((own) => own.id === each.id),
    );
    showAsked(open);
    showSteps(view.steps);
    reply.hidden = !isLive(view) || open.length > 0;
    if (view.status === "running" && following !== view.runId) {
      following = view.runId;
      showActivity(activity, view, signal);
    }
  }

  await poll(signal, refresh);
  buttons.className = "buttons";
  return [
    h("div", { class: "heading" }, title, state, buttons),
    asked,
    ui.card(null, request, about, picture),
    ui.card(null, contents(id, [steps, activity, unread, reply])),
  ];
}
