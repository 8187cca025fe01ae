// The gateway's API, as one user's chat token reaches it.

import { sleep } from "../console/shared/dom.js";
import { bodyOf, Problem, readEvents, request } from "../console/shared/http.js";

const FIRST_PAUSE_MILLISECONDS = 250;
const LONGEST_PAUSE_MILLISECONDS = 5000;
/** A gateway whose machine has died never answers, and another gateway may. Files get as long as they need. */
const ANSWER_MILLISECONDS = 30_000;

/** Returns whether the same request may succeed later. A full store needs an operator, so it is not waited for. */
export const isTransient = ({ status }) =>
  !status || status === 408 || status === 429 || (status >= 500 && status !== 507);

/** Waits longer after each failure. The pauses vary, so that a restarted gateway is not met by every page at once. */
export function backOff(failures, problem, signal) {
  const longest = Math.min(FIRST_PAUSE_MILLISECONDS * 2 ** failures, LONGEST_PAUSE_MILLISECONDS);
  return sleep(Math.max(1000 * (problem?.retryAfterSeconds ?? 0), longest * (1 - Math.random() / 2)), signal);
}

/** Repeats an action until it succeeds, is refused for good, or is aborted. */
export async function untilAnswered(action, signal, onFailure = () => {}) {
  for (let failures = 0; ; failures += 1) {
    signal.throwIfAborted();
    try {
      return await action();
    } catch (problem) {
      if (signal.aborted || !isTransient(problem)) throw problem;
      onFailure(problem);
      await backOff(failures, problem, signal);
    }
  }
}

/** Asks the page's own backend for a token. */
export async function tokenFrom(url) {
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(ANSWER_MILLISECONDS) });
  if (isTransient(response)) throw new Problem();
  const answer = response.ok ? await response.json().catch(() => null) : null;
  if (!answer?.token)
    console.error(`<everturn-chat>: ${url} answered ${response.status}, with no {"token"}.`);
  return answer?.token;
}

export class Client {
  #root;
  #project;
  #obtain;
  #onExpiry;
  /** The promise of the token in use, which concurrent requests share. */
  #token = null;

  /** `obtain` returns a token, and is called again when the gateway refuses that one. */
  constructor({ root, project, obtain, onExpiry }) {
    [this.#root, this.#project, this.#obtain, this.#onExpiry] = [root, project, obtain, onExpiry];
  }

  forgetToken() {
    this.#token = null;
  }

  async #send(method, path, options) {
    const address = `v1/projects/${encodeURIComponent(this.#project)}/${path}`;
    for (let isRenewed = !this.#token; ; isRenewed = true) {
      this.#token ??= Promise.resolve().then(this.#obtain);
      const used = this.#token;
      const forget = () => this.#token === used && this.forgetToken();
      const token = await used.catch(() => {
        forget();
        throw new Problem();
      });
      try {
        if (!token) throw new Problem({ status: 401, code: "unauthorized", detail: "There is no token." });
        return await request(this.#root, method, address, { ...options, token });
      } catch (problem) {
        if (problem.status !== 401) throw problem;
        forget();
        if (!isRenewed) continue;
        if (token) this.#onExpiry();
        throw problem;
      }
    }
  }

  async #call(method, path, options) {
    return bodyOf(
      await this.#send(method, path, { ...options, signal: AbortSignal.timeout(ANSWER_MILLISECONDS) }),
    );
  }

  get(path, query) {
    return this.#call("GET", path, { query });
  }

  post(path, body = {}, headers = {}) {
    return this.#call("POST", path, { body, headers });
  }

  async upload(path, file, signal) {
    const headers = { "content-type": file.type || "application/octet-stream" };
    return bodyOf(
      await this.#send("POST", path, { body: file, headers, query: { name: file.name }, signal }),
    );
  }

  async download(path) {
    return (await this.#send("GET", path)).blob();
  }

  events(path, query, signal) {
    return readEvents((options) => this.#send("GET", path, { query, ...options }), signal);
  }
}
