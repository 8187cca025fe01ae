// The gateway's API. A path that does not begin with `/` is under the project that is shown.

import { encode, route } from "./routes.js";
import { session, signOut } from "./session.js";
import { bodyOf, readEvents, request } from "./shared/http.js";

const ROOT = new URL("..", import.meta.url);

async function send(method, path, { token = session.token, ...options } = {}) {
  const address = path.startsWith("/") ? path.slice(1) : `v1/projects/${encode(route().project)}/${path}`;
  return request(ROOT, method, address, { ...options, token }).catch((problem) => refused(problem, token));
}

function refused(problem, token) {
  if (problem.status === 401 && token && token === session.token) signOut("Your token has expired or was revoked.");
  throw problem;
}

export const call = async (method, path, options) => bodyOf(await send(method, path, options));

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
    upload: (file) => call("POST", at("/uploads"), { body: file, query: { channel, name: file.name } }),
    file: async (path) => (await send("GET", at(path), { query: { channel } })).blob(),
    delete: (path) => call("DELETE", at(path), { query: { channel } }),
  };
}

export async function* events(path, query, signal) {
  const { token } = session;
  try {
    yield* readEvents((options) => send("GET", path, { query, ...options }), signal);
  } catch (problem) {
    refused(problem, token);
  }
}
