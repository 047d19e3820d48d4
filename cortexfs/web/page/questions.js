// Questions, permission requests and approvals that wait for a person.

import { get, path, poll, post } from "./api.js";
import { fill, h, keyed } from "./dom.js";
import { block, card, empty, form, heading, link, problem } from "./widgets.js";

const TITLES = {
  permission: "asks for permission",
  question: "has a question",
  approval: "Your approval is needed",
};

const button = (value, label, kind) => h("button", { value, class: kind }, label);

const words = (label) =>
  h("input", { name: "text", autocomplete: "off", placeholder: label, "aria-label": label });

// Enter in the text field presses the first button, so that is the one which grants nothing.
function choices({ kind, rule, options }) {
  if (kind === "question") {
    return [
      words("Your answer"),
      button("", "Answer", "primary"),
      options.map((option) => button(option, option)),
    ];
  }
  if (kind === "approval")
    return [words("A note"), button("reject", "Send back"), button("approve", "Approve", "primary")];
  const always = rule && button("always", "Always in this project");
  return [words("What to do instead"), button("deny", "Deny"), always, button("allow", "Allow", "primary")];
}

function send({ id, kind }, text, choice) {
  const answer = (body) => post(path`/questions/${id}/answer`, body);
  if (kind === "approval") return answer({ text: text ? `${choice}: ${text}` : choice });
  if (kind === "permission") return answer({ allow: choice !== "deny", always: choice === "always", text });
  if (!choice && !text.trim()) throw new Error("Type an answer first.");
  return answer({ text: choice || text });
}

// The next question moves up under the pointer, and the second half of a double click must not answer it.
const onlyOnce = (event) => event.detail > 1 && event.preventDefault();

function question(asked, answer) {
  const title = asked.kind === "approval" ? TITLES.approval : `${asked.agent} ${TITLES[asked.kind]}`;
  const where = asked.threadId ? path`/threads/${asked.threadId}` : path`/sessions/${asked.sessionId}`;
  return card(
    [title, " · ", link(where, asked.threadId ?? asked.sessionId)],
    block(asked.text, asked.kind === "permission" ? "" : "prose"),
    asked.rule && h("p", { class: "muted" }, "The rule that “always” adds: ", h("code", {}, asked.rule)),
    form({ class: "row question", onclick: onlyOnce }, ({ text }, choice) => answer(asked, text, choice), choices(asked)),
  );
}

/** An element for open questions, and the function that shows them in it. */
export function questionList(refresh) {
  const [list, refusal] = [h("div"), h("div")];
  // A question that was answered elsewhere leaves the list, and would take its error and the note with it.
  async function answer(asked, text, choice) {
    fill(refusal);
    try {
      await send(asked, text, choice);
    } catch (error) {
      if (![404, 409].includes(error.status)) throw error;
      fill(refusal, problem(text ? `${error.message}\nYou wrote: ${text}` : error.message));
    }
    await refresh();
  }
  const show = keyed(
    list,
    (asked) => asked.id,
    (asked) => question(asked, answer),
  );
  // A new one goes last, so that it does not take the place of one that is being answered.
  const arrivals = new Map();
  const inOrder = (waiting) => {
    for (const { id } of waiting) if (!arrivals.has(id)) arrivals.set(id, arrivals.size);
    show(waiting.toSorted((a, b) => arrivals.get(a.id) - arrivals.get(b.id)));
  };
  return [h("div", {}, refusal, list), inOrder];
}

export async function questions(signal) {
  const nothing = card(null, empty("Nothing is waiting for you."));
  const refresh = async () => {
    const waiting = await get("/questions");
    nothing.hidden = waiting.length > 0;
    show(waiting);
  };
  const [list, show] = questionList(refresh);
  await poll(signal, refresh);
  return [heading("Questions"), list, nothing];
}
