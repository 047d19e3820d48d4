// The HTTP API. The token comes in the address's fragment, which a browser never sends anywhere.

const TOKEN = "cortexfs.token";

export class ApiError extends Error {
  constructor(status, { message, reason }) {
    super(message);
    this.status = status;
    this.reason = reason;
  }
}

export const keepToken = (token) => localStorage.setItem(TOKEN, token);

/** A path from a template literal, with each value escaped. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

async function exchange(method, address, body, signal) {
  const headers = {
    Authorization: `Bearer ${localStorage.getItem(TOKEN)}`,
    "Content-Type": "application/json",
  };
  const response = await fetch(`/v1${address}`, {
    method,
    headers,
    signal,
    body: body && JSON.stringify(body),
  });
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new ApiError(
    response.status,
    isJson ? (await response.json()).error : { message: await response.text() },
  );
}

const call = (method) => async (address, body) => (await exchange(method, address, body)).json();

export const get = call("GET");
export const post = call("POST");
export const put = call("PUT");
export const remove = call("DELETE");

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Call `refresh` now, and then regularly while the page is visible, until `signal` aborts. A slow answer
 * lengthens the pause, so that looking never takes much of the server's time.
 * After each later call, `signal` gets a `polled` event, whose `detail` is the error if there was one.
 */
export async function poll(signal, refresh) {
  const timed = async () => {
    const began = performance.now();
    await refresh();
    return Math.max(1000, 10 * (performance.now() - began));
  };
  const report = (detail) => signal.dispatchEvent(new CustomEvent("polled", { detail }));
  let wait = await timed();
  (async () => {
    for (await pause(wait); !signal.aborted; await pause(wait)) {
      if (document.hidden) continue;
      try {
        wait = await timed();
        report(null);
      } catch (error) {
        wait = 3000;
        report(error);
      }
    }
  })();
}

/** A run's events, in batches. `EventSource` cannot send the token. */
export async function* events(run, signal) {
  const response = await exchange("GET", path`/runs/${run}/events`, undefined, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
  }
}
