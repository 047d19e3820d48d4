// Which view the address names, and what the frame around it shows.

import { get, keepToken, poll } from "./api.js";
import { compare } from "./compare.js";
import { fill, h, region } from "./dom.js";
import { questions } from "./questions.js";
import { session, sessions } from "./sessions.js";
import { task, tasks } from "./tasks.js";
import { templates } from "./templates.js";
import { thread } from "./thread.js";
import { threads } from "./threads.js";
import { card, heading, problem } from "./widgets.js";

// For each section: its view without an id, and with one.
const VIEWS = {
  threads: [threads, thread],
  questions: [questions, questions],
  sessions: [sessions, session],
  tasks: [tasks, task],
  templates: [templates, templates],
  compare: [compare, compare],
};

const main = document.getElementById("view");
let shown = new AbortController();
let address = location.hash;

function failure(error) {
  if (error.status !== 401) return problem(error.message);
  const how = ["Run ", h("code", {}, "cortexfs status"), " and open the address that it prints."];
  return [
    heading("This page needs its token"),
    card(null, h("p", {}, "It changes whenever the server starts. ", how)),
  ];
}

/** What a view shows stays while it cannot be refreshed, so this goes above it. */
function staleness(signal) {
  const element = h("div");
  const show = region(element, (cause) => cause && problem(`This view is out of date. ${cause}`));
  signal.addEventListener("polled", ({ detail }) => show(detail?.message ?? null));
  return element;
}

async function route() {
  if (location.hash.startsWith("#token=")) {
    keepToken(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/threads");
  }
  if (main.querySelector("[data-unsaved]") && !confirm("Leave without saving your edit?")) {
    return history.replaceState(null, "", address);
  }
  address = location.hash;
  shown.abort();
  const { signal } = (shown = new AbortController());
  const [, given, ...ids] = address.split("/");
  const section = Object.hasOwn(VIEWS, given) ? given : "threads";
  for (const each of document.querySelectorAll(".top nav a")) {
    each.ariaCurrent = each.hash === `#/${section}` ? "page" : null;
  }
  const view = VIEWS[section][ids.length ? 1 : 0];
  const content = await (async () => view(signal, ...ids.map(decodeURIComponent)))().catch(failure);
  if (signal.aborted) return;
  fill(main, staleness(signal), content).focus({ preventScroll: true });
  scrollTo(0, 0);
  document.title = `${main.querySelector("h1")?.textContent ?? section} · cortexfs`;
}

async function showWaiting() {
  const [count, connection] = ["asking", "connection"].map((id) => document.getElementById(id));
  try {
    const { length } = await get("/questions");
    fill(count, length).hidden = length === 0;
    connection.hidden = true;
  } catch (error) {
    fill(connection, error.status === 401 ? "Not signed in" : "The server does not answer").hidden = false;
  }
}

addEventListener("hashchange", route);
addEventListener("beforeunload", (event) => main.querySelector("[data-unsaved]") && event.preventDefault());
route();
poll(new AbortController().signal, showWaiting);
