// The backlog as trees, and one task with its manager's checkpoints.

import { get, path, poll, post } from "./api.js";
import { h, region } from "./dom.js";
import { headline, when } from "./format.js";
import * as ui from "./widgets.js";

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

function projects(trees) {
  const hint = ["No unfinished tasks. Add one with ", h("code", {}, "cortexfs task add"), "."];
  const cards = trees
    .filter(({ tasks }) => tasks.length)
    .map(({ project, tasks }) => ui.card(project, branch(tasks, true)));
  return cards.length ? cards : ui.card(null, ui.empty(hint));
}

export async function tasks(signal) {
  const list = h("div");
  const show = region(list, projects);
  const all = h("input", { type: "checkbox", onchange: () => refresh() });
  const refresh = async () => show(await get(`/task-trees?all=${all.checked}`));
  await poll(signal, refresh);
  return [ui.heading("Tasks", h("label", { class: "buttons muted" }, all, "Show finished")), list];
}

function moves(task) {
  if (task.status === "done") return [];
  const unapproved = task["approval-needed"] && !task["approved-at"];
  return [unapproved && "approve", task["blocked-by"] && "unblock", task.paused ? "resume" : "pause"].filter(
    Boolean,
  );
}

function details(task, move) {
  const button = (action) => ui.action(action[0].toUpperCase() + action.slice(1), () => move(action));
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
    ui.heading(headline(task.text), ui.badge(task.state), h("div", { class: "buttons" }, moves(task).map(button))),
    ui.card(
      null,
      ui.remainder(task.text),
      facts,
      ui.facts({ "Done when": task["done-when"], Why: task.why, Plan: task.plan }),
      task.reason && h("p", { class: "remark" }, task.reason),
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

export async function task(signal, project, id) {
  const [top, bottom] = [h("div"), h("div")];
  const move = (action) => post(path`/tasks/${id}/state`, { project, action }).then(refresh);
  const [showTask, showHistory] = [region(top, (found) => details(found, move)), region(bottom, history)];
  async function refresh() {
    const found = await get(path`/tasks/${id}?project=${project}`);
    showTask(found);
    showHistory(found.artifactPath ? await get(path`/tasks/${id}/checkpoints?project=${project}`) : []);
  }
  await poll(signal, refresh);
  return [top, bottom];
}
