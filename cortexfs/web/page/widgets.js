// The pieces that every view is made of.

import { fill, h, keyed } from "./dom.js";
import { headline, words } from "./format.js";

const MOST_ROWS = 1000;

export const badge = (status, text = words(status)) => h("span", { class: `badge ${status}` }, text);

/** How a thread, session or run stands. One that ended unapproved or at a limit does not look like a success. */
export function standing({ status, stopReason, approved, waitingFor }) {
  if (status === "waiting") return badge(status, waitingFor === "needs_person" ? "needs you" : "waiting");
  if (status !== "completed") return badge(status, words(stopReason === "interrupted" ? stopReason : status));
  if (approved === false) return badge("limited", "not approved");
  if (["max_iterations", "cost_limit"].includes(stopReason)) return badge("limited", words(stopReason));
  return badge(status, approved ? "approved" : status);
}

export function patch(text) {
  const kinds = { "+": "added", "-": "removed", "@": "muted" };
  const large = /\nGIT binary patch\n(?:(?!diff --git )[^\n]*\n){11,}/g;
  const folded = text.replace(large, "\nGIT binary patch (not shown)\n");
  return block(
    folded.split(/^/m).map((line) => (kinds[line[0]] ? h("span", { class: kinds[line[0]] }, line) : line)),
  );
}

/** A patch, under a sentence for each change that it does not show. Null if nothing changed. */
export const changes = ({ diff, gaps }) =>
  diff || gaps.length ? h("div", {}, ...gaps.map((gap) => empty(gap)), ...(diff ? [patch(diff)] : [])) : null;

/** The last items of a long list, under a button that brings earlier ones. Returns the element and its update. */
export function tail(key, draw, size = 100) {
  const list = h("div");
  const update = keyed(list, key, draw);
  let [items, shown] = [[], size];
  const show = (latest) => {
    items = latest;
    more.hidden = items.length <= shown;
    update(items.slice(-shown));
  };
  const more = h(
    "button",
    { class: "earlier", onclick: () => ((shown *= 3), show(items)) },
    "Show earlier ones",
  );
  return [h("div", {}, more, list), show];
}

/** A line of text to send somewhere. */
export const messenger = (label, send) =>
  form(
    { class: "row" },
    async ({ text }, _, element) => {
      await send(text);
      element.reset();
    },
    h("input", {
      name: "text",
      required: true,
      autocomplete: "off",
      placeholder: label,
      "aria-label": label,
    }),
    h("button", {}, "Send"),
  );

export const link = (address, ...children) => h("a", { href: `#${address}` }, children);

export const empty = (...children) => h("p", { class: "empty" }, children);

export const muted = (...children) => h("span", { class: "muted" }, children);

export const block = (text, kind = "") => h("pre", { class: kind, tabindex: 0 }, text);

export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);

export const heading = (title, ...beside) => h("div", { class: "heading" }, h("h1", {}, title), beside);

export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

export const problem = (text) => h("p", { class: "problem", role: "alert" }, text);

/** All of a text whose headline leaves some out. */
export const remainder = (text) => headline(text) !== text.trim() && block(text.trim(), "prose request");

export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** Columns are `[title, cell(row), class]`. Those of class `wide` are left out on a phone. */
export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)),
  );
  const body = rows.slice(0, MOST_ROWS).map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  const rest = rows.length > MOST_ROWS && empty(`and ${(rows.length - MOST_ROWS).toLocaleString()} more`);
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)), rest);
}

async function load(element, content) {
  try {
    fill(element, await content());
  } catch (error) {
    fill(element, problem(error.message));
  }
}

/** A closed section whose content is made when it is first opened. */
export function disclosure(summary, content) {
  const body = h("div", { class: "body" });
  const ontoggle = () => body.hasChildNodes() || load(body, content);
  return h("details", { ontoggle }, h("summary", {}, summary), body);
}

/** A form that runs `act(values, button's value)` once at a time, and shows its failure in place. */
export function form(attributes, act, ...children) {
  const failure = h("div", { class: "failure" });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(failure);
    try {
      await act(Object.fromEntries(new FormData(element)), event.submitter?.value, element);
    } catch (error) {
      fill(failure, problem(error.message));
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h("form", { ...attributes, onsubmit }, children, failure);
  return element;
}

export const action = (label, act, kind) =>
  form({ class: "action" }, act, h("button", { class: kind }, label));

/** Ask before something that is hard to take back. */
export function confirmed(question, label) {
  const buttons = [
    h("button", { value: "" }, "Go back"),
    h("button", { value: "yes", class: "primary" }, label),
  ];
  const dialog = h(
    "dialog",
    {},
    h("p", {}, question),
    h("form", { method: "dialog", class: "row" }, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

/** `panels` maps each title to its element, or to a function that makes it anew each time it is chosen. */
export function tabs(panels) {
  const titles = Object.keys(panels);
  const select = (chosen) =>
    titles.forEach((title, index) => {
      buttons[index].ariaSelected = String(title === chosen);
      buttons[index].tabIndex = title === chosen ? 0 : -1;
      bodies[index].hidden = title !== chosen;
      if (title === chosen && typeof panels[title] === "function") load(bodies[index], panels[title]);
    });
  const move = (index, { key }) => {
    const next = buttons.at((index + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0)) % titles.length);
    if (next === buttons[index]) return;
    next.focus();
    next.click();
  };
  const buttons = titles.map((title, index) =>
    h(
      "button",
      { role: "tab", type: "button", onclick: () => select(title), onkeydown: (e) => move(index, e) },
      title,
    ),
  );
  const bodies = titles.map((title) =>
    h("div", { role: "tabpanel", "aria-label": title }, typeof panels[title] !== "function" && panels[title]),
  );
  select(titles[0]);
  return Object.assign(h("div", {}, h("div", { role: "tablist" }, buttons), bodies), { select });
}
