// The backlog as trees, and one task with its manager's checkpoints.

import { get, path, poll, post } from "./api.js";
import { fill, h, region } from "./dom.js";
import { headline, when } from "./format.js";
import * as ui from "./widgets.js";

const MASK = "[masked secret]";

function branch(tasks, top) {
  const item = (task) => {
    const label = [h("span", {}, headline(task.text), " ", ui.muted(task.template)), ui.badge(task.state)];
    const address = path`#/tasks/${task.project}/${task.id}`;
    return h(
      "li",
      {},
      h("a", { class: "item", href: address, title: task.reason }, label),
      branch(task.children),
    );
  };
  return tasks.length > 0 && h("ul", { class: top ? "tree" : null }, tasks.map(item));
}

/** Stranded work has no place in a tree when its row is deleted, and is hidden there when it is done. */
function unmerged(tasks) {
  const rows = tasks.map((task) => ({ ...task, state: "not merged", children: [] }));
  return rows.length > 0 && ui.card("Stranded work", branch(rows, true));
}

const toLand = (project) => ui.link(path`/tasks/${project}`, "Changes to land");

function projects(trees) {
  const hint = ["No unfinished tasks. Add one with ", h("code", {}, "cortexfs task add"), "."];
  const card = ({ project, tasks }) =>
    ui.card(project, branch(tasks, true) || ui.empty(hint), h("p", {}, toLand(project)));
  return trees.length ? trees.map(card) : ui.card(null, ui.empty(hint));
}

export async function tasks(signal) {
  const [list, stranded] = [h("div"), h("div")];
  const [show, showStranded] = [region(list, projects), region(stranded, unmerged)];
  const all = h("input", { type: "checkbox", onchange: () => refresh() });
  async function refresh() {
    const [trees, rows] = await Promise.all([get(`/task-trees?all=${all.checked}`), get("/tasks")]);
    show(trees);
    showStranded(rows.filter((row) => row.stranded));
  }
  await poll(signal, refresh);
  return [ui.heading("Tasks", h("label", { class: "buttons muted" }, all, "Show finished")), stranded, list];
}

function moves(task) {
  if (task.status === "done") return [];
  const unapproved = task["approval-needed"] && !task["approved-at"];
  return [unapproved && "approve", task["blocked-by"] && "unblock", task.paused ? "resume" : "pause"].filter(
    Boolean,
  );
}

/** The two ways to settle stranded work. `settled` gets what came of it. */
function settlements({ id, project, branch }, settled) {
  const merge = async () => {
    if (!(await ui.confirmed(`Merge ${branch} into the project's branch?`, "Merge it"))) return;
    await post(path`/tasks/${id}/state`, { project, action: "complete" });
    settled(["Merged into the project's branch. ", toLand(project)]);
  };
  const discard = async () => {
    if (!(await ui.confirmed(`Drop ${branch} and its worktree?`, "Discard it"))) return;
    settled((await post("/projects/discard", { project, task: id })).text);
  };
  return [ui.action("Merge", merge), ui.action("Discard", discard, "danger")];
}

const changes = ({ id, project }) =>
  ui.disclosure("Its changes", async () => {
    const patch = await get(path`/projects/diff?project=${project}&task=${id}`);
    return ui.changes(patch) ?? ui.empty("It changed nothing.");
  });

function details(task, move, settled) {
  const button = (action) => ui.action(action[0].toUpperCase() + action.slice(1), () => move(action));
  const buttons = task.stranded ? settlements(task, settled) : moves(task).map(button);
  const other = (id) => [ui.link(path`/tasks/${task.project}/${id}`, id), " "];
  const needs = (task["depends-on"] ?? []).filter((id) => !task.children.includes(id));
  const facts = ui.facts({
    Project: task.project,
    Template: task.template,
    Priority: task.priority,
    Verdict: task.verdict,
    Branch: task.branch,
    Thread: task.threadId && ui.link(path`/threads/${task.threadId}`, task.threadId),
    Parent: task.parent && other(task.parent),
    "Depends on": needs.length > 0 && needs.map(other),
    Children: task.children.length > 0 && task.children.map(other),
  });
  return [
    ui.heading(headline(task.text), ui.badge(task.state), h("div", { class: "buttons" }, buttons)),
    ui.card(
      null,
      ui.remainder(task.text),
      facts,
      ui.facts({ "Done when": task["done-when"], Why: task.why, Plan: task.plan }),
      task.reason && h("p", { class: "remark" }, task.reason),
      task.stranded && changes(task),
    ),
    task.result && ui.card("Result", ui.block(task.result, "prose")),
  ];
}

function history(checkpoints) {
  const row = ({ commit, at, message, diff }) =>
    ui.disclosure(
      [h("code", {}, commit.slice(0, 8)), h("span", { class: "text" }, message), ui.muted(when(at))],
      () => ui.patch(diff),
    );
  return checkpoints.length > 0 && ui.card("The manager's checkpoints", checkpoints.map(row));
}

/** All that a project's branch holds and the checkout lacks. */
async function landing(signal, project) {
  const [outcome, pending] = [h("div", { role: "status" }), h("div")];
  async function land() {
    if (!(await ui.confirmed(`Merge the finished tasks of ${project} into your checkout?`, "Land it"))) return;
    const { text, files } = await post("/projects/land", { project });
    fill(outcome, ui.card(null, h("p", {}, text), files.length > 0 && ui.block(files.join("\n"))));
    await refresh();
  }
  const masked = `${MASK} hides a secret here only. The files hold its real value, and landing keeps it.`;
  function offer(patch) {
    const shown = ui.changes(patch);
    if (!shown) return ui.empty("There are none.");
    return [ui.action("Land", land), patch.diff.includes(MASK) && h("p", { class: "remark" }, masked), shown];
  }
  const show = region(pending, (patch) => ui.card("Changes to land", offer(patch)));
  const refresh = async () => show(await get(path`/projects/diff?project=${project}`));
  await poll(signal, refresh);
  return [ui.heading(project), outcome, pending];
}

export async function task(signal, project, id) {
  if (id === undefined) return landing(signal, project);
  const [top, bottom] = [h("div"), h("div")];
  const move = (action) => post(path`/tasks/${id}/state`, { project, action }).then(refresh);
  const page = h("div", {}, top, bottom);
  // Once its work is discarded, a task whose row was deleted is gone.
  const settled = (outcome) =>
    fill(page, ui.heading(`Task ${id}`), ui.card(null, h("p", {}, outcome), ui.link("/tasks", "All tasks")));
  const showTask = region(top, (found) => details(found, move, settled));
  const showHistory = region(bottom, history);
  async function refresh() {
    if (!page.contains(top)) return;
    const found = await get(path`/tasks/${id}?project=${project}`);
    showTask(found);
    showHistory(found.artifactPath ? await get(path`/tasks/${id}/checkpoints?project=${project}`) : []);
  }
  await poll(signal, refresh);
  return page;
}
