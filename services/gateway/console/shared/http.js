// Requests to the gateway, and its server-sent events.

import { parse } from "./json.js";

/** The gateway sends a comment every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MILLISECONDS = 40_000;
const DOTS = "A browser cannot address a name that is “.” or “..”.";

/** A refusal, with the members of the gateway's problem document. Its status is 0 if there was no answer. */
export class Problem extends Error {
  constructor({ status = 0, code = "unreachable", detail = "The gateway cannot be reached.", ...more } = {}) {
    super(detail);
    Object.assign(this, { status, code, field: more.field, retryAfterSeconds: more.retry_after_seconds });
  }
}

/** Returns the response if it is a success, and otherwise throws a `Problem`. A body is a `Blob`, or is sent as JSON. */
export async function request(root, method, path, { query = {}, body, headers, signal, token } = {}) {
  // A browser resolves these however they are encoded, and the request would go to another route.
  if (path.split("/").some((segment) => segment === "." || segment === ".."))
    throw new Problem({ status: 400, code: "invalid_request", detail: DOTS });
  const url = new URL(path, root);
  for (const [name, value] of Object.entries(query)) {
    if (value != null && value !== "") url.searchParams.set(name, value);
  }
  const response = await fetch(url, {
    method,
    signal,
    cache: "no-store",
    body: body instanceof Blob ? body : body && JSON.stringify(body),
    headers: { ...(token && { authorization: `Bearer ${token}` }), ...headers },
  }).catch(() => Promise.reject(new Problem()));
  if (response.ok) return response;
  const { status } = response;
  const explanation = await response.json().catch(() => null);
  throw new Problem({ detail: `The gateway answered ${status}.`, ...explanation, status });
}

export async function bodyOf(response) {
  const text = await response.text().catch(() => Promise.reject(new Problem()));
  return text ? parse(text) : null;
}

/**
 * Yields server-sent events, beginning with one named `open`. `EventSource` cannot send a token, so `connect` makes
 * the request, with the headers and the signal that it is given.
 */
export async function* readEvents(connect, signal) {
  const stalled = new AbortController();
  let timer = setTimeout(() => stalled.abort(), SILENCE_MILLISECONDS);
  try {
    const headers = { accept: "text/event-stream" };
    const response = await connect({ headers, signal: AbortSignal.any([signal, stalled.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    yield { name: "open" };
    let rest = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = setTimeout(() => stalled.abort(), SILENCE_MILLISECONDS);
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const field = (name) =>
          block
            .split("\n")
            .find((line) => line.startsWith(`${name}: `))
            ?.slice(name.length + 2);
        const [name, id, data] = ["event", "id", "data"].map(field);
        if (name === "error") throw Object.assign(new Problem(parse(data)), { endsStream: true });
        if (name && !signal.aborted) yield { name, id, data: parse(data) };
      }
    }
  } finally {
    clearTimeout(timer);
    stalled.abort();
  }
}
