// The editor of agents, templates and shells. The server validates and guards every change.

import { get, path, poll, post, put, remove } from "./api.js";
import { fill, h, region } from "./dom.js";
import { count } from "./format.js";
import { graph } from "./graph.js";
import * as ui from "./widgets.js";

const KINDS = { template: "Templates", agent: "Agents", shell: "Shells" };

const address = ({ kind, name }) => path`/definitions/${kind}/${name}`;
const page = ({ kind, name }) => path`/templates/${kind}/${name}`;

function index([entries, current]) {
  const item = (entry) => {
    const marks = h("span", { class: "row" }, !entry.valid && ui.badge("error"), ui.badge(entry.origin));
    return h(
      "li",
      {},
      h(
        "a",
        { class: "item", href: `#${page(entry)}`, "aria-current": page(entry) === current && "page" },
        entry.name,
        marks,
      ),
    );
  };
  return Object.entries(KINDS).map(([kind, title]) => [
    h("h2", {}, title),
    h("ul", { class: "tree" }, entries.filter((entry) => entry.kind === kind).map(item)),
  ]);
}

function findings({ errors, warnings }) {
  const row = ({ severity, file, line, field, message }) =>
    h(
      "div",
      { class: "finding" },
      ui.badge(severity),
      " ",
      h("code", {}, field),
      h("p", {}, message, " ", ui.muted(line ? `${file}:${line}` : file)),
    );
  const all = [...errors, ...warnings];
  return all.length ? all.map(row) : ui.empty("No errors or warnings.");
}

function references({ path: file, uses, dependents, threads, tasks, unreadable }) {
  const list = (title, items) => [
    h("h2", {}, title),
    items.length
      ? h(
          "ul",
          {},
          items.map((each) => h("li", {}, each)),
        )
      : h("p", { class: "muted" }, "None."),
  ];
  return [
    list("File", [h("code", {}, file)]),
    list(
      "It uses",
      uses.map((each) => h("code", {}, each)),
    ),
    list(
      "Templates that depend on it",
      dependents.map((ref) => ui.link(page(ref), ref.name)),
    ),
    list(
      "Live threads",
      threads.map(({ id, status }) => [ui.link(path`/threads/${id}`, id), ` ${status}`]),
    ),
    list(
      "Open tasks",
      tasks.map(({ project, id, title }) => ui.link(path`/tasks/${project}/${id}`, title)),
    ),
    unreadable.map(ui.problem),
  ];
}

/** Make a change, and if it reaches work in progress, ask and make it again. Null when the person went back. */
async function guarded(change, label) {
  try {
    return await change(false);
  } catch (error) {
    if (error.reason !== "needs_confirmation") throw error;
    return (await ui.confirmed(error.message, label)) ? change(true) : null;
  }
}

class Editor {
  constructor(onChange) {
    this.onChange = onChange;
    this.source = h("textarea", {
      class: "source",
      spellcheck: "false",
      "aria-label": "JSON",
      oninput: () => this.markUnsaved(),
    });
    [this.title, this.validation, this.said] = [h("h2"), h("div"), h("div", { role: "status" })];
  }

  async open(ref) {
    this.saved = await get(address(ref));
    this.source.value = this.saved.text;
    this.clean = this.source.value;
    this.markUnsaved();
    fill(this.title, `${ref.kind} ${ref.name} `, ui.badge(this.saved.origin));
    fill(this.validation, findings(this.saved));
  }

  markUnsaved() {
    this.source.toggleAttribute("data-unsaved", this.source.value !== this.clean);
    fill(this.said);
  }

  async validate() {
    const { kind, name, hash } = this.saved;
    const verdict = await post("/definitions/validate", {
      changes: [{ kind, name, hash, text: this.source.value }],
    });
    fill(this.validation, findings(verdict));
    return verdict;
  }

  async check() {
    await this.validate();
    this.tabs.select("Validation");
  }

  async save() {
    const { valid, errors, warnings } = await this.validate();
    if (!valid) {
      this.tabs.select("Validation");
      throw new Error(`Not saved: ${count(errors.length, "error")}. Your text is kept.`);
    }
    const [text, { hash }] = [this.source.value, this.saved];
    try {
      if (!(await guarded((confirm) => put(address(this.saved), { text, hash, confirm }), "Save anyway")))
        return;
    } catch (error) {
      if (error.reason === "stale") await this.showConflict();
      throw error;
    }
    await Promise.all([this.open(this.saved), this.onChange()]);
    fill(
      this.said,
      h(
        "p",
        { class: "remark" },
        warnings.length ? `Saved, with ${count(warnings.length, "warning")}.` : "Saved.",
      ),
    );
  }

  /** Neither text is dropped until the person chooses. */
  async showConflict() {
    const theirs = await get(address(this.saved));
    const keepMine = () => ((this.saved = theirs), this.save());
    const buttons = [
      ui.action("Take this one", () => this.open(theirs)),
      ui.action("Replace it with mine", keepMine, "danger"),
    ];
    fill(
      this.said,
      h("h2", {}, "The file as it is now"),
      ui.block(theirs.text),
      h("div", { class: "row" }, buttons),
    );
  }

  async copy(name) {
    const copied = { kind: this.saved.kind, name };
    const data = JSON.parse(this.source.value);
    await put(address(copied), {
      text: `${JSON.stringify("name" in data ? { ...data, name } : data, null, 2)}\n`,
    });
    this.leave(page(copied));
  }

  async delete() {
    const { kind, name, hash } = this.saved;
    if (!(await ui.confirmed(`Delete the ${kind} ${name}? It stays in the Home's Git history.`, "Delete it")))
      return;
    const done = await guarded(
      (confirm) => remove(`${address(this.saved)}?hash=${hash}&confirm=${confirm}`),
      "Delete anyway",
    );
    if (done) this.leave("/templates");
  }

  leave(to) {
    this.source.removeAttribute("data-unsaved");
    location.hash = to;
  }

  draw() {
    const drawing = this.saved.kind === "template" && {
      Graph: async () => graph(await get(`${address(this.saved)}/graph`)),
    };
    this.tabs = ui.tabs({
      JSON: this.source,
      Validation: this.validation,
      References: async () => references((await get(address(this.saved))).references),
      ...drawing,
    });
    const button = (value, label, kind) => h("button", { value, class: kind }, label);
    const buttons = [
      button("save", "Save", "primary"),
      button("check", "Validate"),
      button("delete", "Delete", "danger"),
    ];
    const name = h("input", {
      name: "name",
      required: true,
      placeholder: "A new name",
      "aria-label": "A new name",
    });
    return h(
      "div",
      {},
      ui.card(
        null,
        this.title,
        this.tabs,
        ui.form({ class: "row" }, (_, deed) => this[deed](), buttons),
        this.said,
      ),
      ui.card(
        null,
        ui.form({ class: "row" }, ({ name }) => this.copy(name), name, h("button", {}, "Save as a copy")),
      ),
    );
  }
}

export async function templates(signal, kind, name) {
  const list = h("nav", { class: "card", "aria-label": "Definitions" });
  const show = region(list, index);
  const refresh = async () => show([await get("/definitions"), name && page({ kind, name })]);
  const editor = new Editor(refresh);
  await Promise.all([poll(signal, refresh), name && editor.open({ kind, name })]);
  const detail = name ? editor.draw() : ui.card(null, ui.empty("Choose a template, an agent or a shell."));
  return [ui.heading("Templates"), h("div", { class: `columns ${name ? "chosen" : ""}` }, list, detail)];
}
