// Numbers and times for people.

export function usd(amount) {
  if (amount == null) return "unknown";
  return `$${Number(amount).toFixed(amount > 0 && amount < 1 ? 4 : 2)}`;
}

/**
 * While some call's cost is unknown, or still to come, only a lower bound can be given.
 * What was imported is no spend here, but it was not free.
 */
export function cost(total, known, historical = 0, historicalUnknown = 0) {
  const own = total == null && known > 0 ? `at least ${usd(known)}` : usd(total);
  if (!(historical > 0 || historicalUnknown > 0)) return own;
  return `${total === 0 ? "" : `${own} + `}${cost(historicalUnknown ? null : historical, historical)} historical`;
}

export function duration(milliseconds) {
  if (milliseconds == null) return "";
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${seconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const DAY_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const when = (moment) => (moment ? DAY_AND_TIME.format(new Date(moment)) : "");

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

/** The start of a text's first line. */
export function headline(text) {
  const letters = [...text.trim().split(/\r?\n/, 1)[0].slice(0, 400)];
  return letters.length > 100 ? `${letters.slice(0, 99).join("")}…` : letters.join("");
}

export const words = (name) => (name ?? "").replaceAll("_", " ");

export const endpoint = ({ agent, stage }) => (stage ? `${agent}:${stage}` : agent);
