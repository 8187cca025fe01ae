// The gateway's API. A path that does not begin with `/` is under the project that is shown.

import { encode, route } from "./routes.js";
import { session, signOut } from "./session.js";

/** The gateway sends a comment every 15 seconds, so a longer silence is a dead connection. */
const SILENCE_MILLISECONDS = 40_000;
const DOTS = "A browser cannot address a name that is “.” or “..”.";
const ROOT = new URL("..", import.meta.url);

export class Problem extends Error {
  constructor({ status = 0, code = "unreachable", detail = "The gateway cannot be reached." } = {}) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

/** Keeps numbers that a double would round, since a person approves exactly the arguments that are shown. */
export function parse(json) {
  const exactly = (_, value, context) =>
    typeof value === "number" && context?.source.length > 15 ? JSON.rawJSON(context.source) : value;
  return JSON.parse(json, exactly);
}

async function send(method, path, { query = {}, body, headers, signal, token = session.token } = {}) {
  const address = path.startsWith("/") ? path.slice(1) : `v1/projects/${encode(route().project)}/${path}`;
  // A browser resolves these however they are encoded, and the request would go to another route.
  if (address.split("/").some((segment) => segment === "." || segment === ".."))
    throw new Problem({ status: 400, code: "invalid_request", detail: DOTS });
  const url = new URL(address, ROOT);
  for (const [name, value] of Object.entries(query)) {
    if (value != null && value !== "") url.searchParams.set(name, value);
  }
  const response = await fetch(url, {
    method,
    signal,
    cache: "no-store",
    body: body && JSON.stringify(body),
    headers: { ...(token && { authorization: `Bearer ${token}` }), ...headers },
  }).catch(() => Promise.reject(new Problem()));
  if (response.ok) return response;
  const unexplained = { status: response.status, detail: `The gateway answered ${response.status}.` };
  throw refusal(await response.json().catch(() => unexplained), token);
}

function refusal(document, token) {
  if (document.status === 401 && token && token === session.token)
    signOut("Your token has expired or was revoked.");
  return new Problem(document);
}

export async function call(method, path, options) {
  const text = await (await send(method, path, options)).text();
  return text ? parse(text) : null;
}

export const get = (path, query, signal) => call("GET", path, { query, signal });
export const post = (path, body = {}, query = {}) => call("POST", path, { body, query });

/** At least `wanted` items of a list, if it has as many. */
export async function list(path, query = {}, wanted = 200, signal = undefined) {
  const found = { items: [], next: null };
  do {
    const limit = Math.min(wanted - found.items.length, 1000);
    const page = await get(path, { ...query, limit, cursor: found.next }, signal);
    found.items.push(...page.items);
    found.next = page.next;
  } while (found.next && found.items.length < wanted);
  return found;
}

/** The calls of one conversation, which may be a channel's. */
export function conversationApi(id, channel) {
  const at = (path) => `conversations/${encode(id)}${path}`;
  return {
    id,
    channel,
    get: (path = "", signal = undefined) => get(at(path), { channel }, signal),
    post: (path, body = {}, headers = {}) => call("POST", at(path), { body, headers, query: { channel } }),
    delete: (path) => call("DELETE", at(path), { query: { channel } }),
  };
}

/** Server-sent events, beginning with one named `open`. `EventSource` cannot send a token. */
export async function* events(path, query, signal) {
  const [token, stalled] = [session.token, new AbortController()];
  let timer = setTimeout(() => stalled.abort(), SILENCE_MILLISECONDS);
  try {
    const options = {
      query,
      headers: { accept: "text/event-stream" },
      signal: AbortSignal.any([signal, stalled.signal]),
    };
    const reader = (await send("GET", path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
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
        if (name === "error") throw refusal(parse(data), token);
        if (name && !signal.aborted) yield { name, id, data: parse(data) };
      }
    }
  } finally {
    clearTimeout(timer);
    stalled.abort();
  }
}
