// Elements are built, never parsed from text, so whatever a model or a user wrote stays text.

const SVG = "http://www.w3.org/2000/svg";
// Control characters, and the marks that reverse the direction of text.
const UNSEEN = /[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;

/** Written out as escapes, so that a path or a command cannot look like another. */
const plain = (text) => text.replace(UNSEEN, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children. Lists are flattened, and absent values left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(typeof child === "string" ? plain(child) : child);
  }
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS(SVG, tag), attributes, children);

/** A function that redraws `element` only when its data changed, and keeps the keyboard's place. */
export function region(element, draw) {
  let drawn;
  return (data) => {
    const now = JSON.stringify(data);
    if (now === drawn) return;
    drawn = now;
    const controls = () => [...element.querySelectorAll("a, button, summary")];
    const focused = controls().indexOf(document.activeElement);
    fill(element, draw(data));
    controls()[focused]?.focus({ preventScroll: true });
  };
}

/** Like `region`, for a list: an item that did not change keeps its element, with what was typed or opened. */
export function keyed(element, key, draw) {
  let drawn = new Map();
  return (items) => {
    drawn = new Map(items.map((item) => [key(item), drawn.get(key(item)) ?? draw(item)]));
    const wanted = new Set(drawn.values());
    for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
    [...wanted].forEach((child, index) => {
      if (element.children[index] !== child) element.insertBefore(child, element.children[index] ?? null);
    });
  };
}
