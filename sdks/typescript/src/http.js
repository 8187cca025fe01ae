import { ApiError, apiError, EverturnError, Unavailable } from "./errors.js";

/** @import {Settings} from "./settings.js" */

/**
 * @typedef {object} RequestOptions
 * @property {unknown} [body] It is sent as JSON, unless it is a `Uint8Array` or a `Blob`.
 * @property {Record<string, string | number | boolean | undefined>} [query]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

const TIMEOUT_MS = 30_000;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;

/** Makes single requests to one project. */
export class Http {
  #base;
  #authorization;

  /** @param {Settings} settings */
  constructor({ url, token, project }) {
    if (!token) throw new EverturnError(`there is no token for ${url}: start \`everturn dev\`, or set EVERTURN_TOKEN`);
    this.#base = `${url}/v1/projects/${segment(project)}`;
    this.#authorization = new Headers({ Authorization: `Bearer ${token}` });
  }

  /**
   * Returns a successful response, whose body is still to be read.
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions} options
   */
  async open(method, path, { body, query = {}, headers = {}, signal }) {
    const url = new URL(this.#base + path);
    for (const [name, value] of Object.entries(query)) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    const all = new Headers([...this.#authorization, ...Object.entries(headers)]);
    const isRaw = body instanceof Uint8Array || body instanceof Blob;
    if (body !== undefined && !isRaw) all.set("Content-Type", "application/json");
    const sent = isRaw ? /** @type {Blob} */ (body) : JSON.stringify(body, wellFormed);
    const init = { method, headers: all, body: sent, signal };
    const response = await this.connected(fetch(url, init), signal);
    if (!response.ok) throw await refusal(response);
    return response;
  }

  /**
   * Returns a response's whole body.
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions & {timeoutMs?: number}} options
   */
  async bytes(method, path, options) {
    const watchdog = new Watchdog(options.timeoutMs ?? TIMEOUT_MS, options.signal);
    try {
      const response = await this.open(method, path, { ...options, signal: watchdog.signal });
      return new Uint8Array(await this.connected(response.arrayBuffer(), watchdog.signal));
    } finally {
      watchdog.stop();
    }
  }

  /**
   * @template T
   * @param {string} method
   * @param {string} path
   * @param {RequestOptions & {timeoutMs?: number}} options
   * @returns {Promise<T>}
   */
  async json(method, path, options) {
    const text = new TextDecoder().decode(await this.bytes(method, path, options));
    try {
      return JSON.parse(text || "null");
    } catch (cause) {
      throw new EverturnError(`${this.#base}${path} did not answer with JSON`, { cause });
    }
  }

  /**
   * Turns a failure of the network into a `Unavailable`.
   * @template T
   * @param {Promise<T>} pending
   * @param {AbortSignal} [signal]
   */
  async connected(pending, signal) {
    try {
      return await pending;
    } catch (cause) {
      signal?.throwIfAborted();
      throw new Unavailable(`the connection to ${this.#base} failed`, { cause });
    }
  }
}

/** Aborts a request when the gateway is silent for too long, or when the caller's own signal aborts. */
export class Watchdog {
  #controller = new AbortController();
  #follow = () => this.#controller.abort(this.#outer?.reason);
  /** @type {AbortSignal | undefined} */
  #outer;
  #limitMs;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  signal = this.#controller.signal;

  /**
   * @param {number} limitMs
   * @param {AbortSignal} [outer]
   */
  constructor(limitMs, outer) {
    outer?.throwIfAborted();
    outer?.addEventListener("abort", this.#follow);
    this.#outer = outer;
    this.#limitMs = limitMs;
    this.restart();
  }

  restart() {
    clearTimeout(this.#timer);
    const expire = () =>
      this.#controller.abort(new Unavailable(`the gateway was silent for ${this.#limitMs / 1000} seconds`));
    this.#timer = setTimeout(expire, this.#limitMs);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#outer?.removeEventListener("abort", this.#follow);
  }
}

/** @param {Response} response */
async function refusal(response) {
  const { status, headers } = response;
  const body = await response.json().catch(() => null);
  // A proxy's own error is not a problem document.
  const problem =
    typeof body?.code === "string" ? body : { code: "http_error", detail: `${response.url} answered ${status}` };
  return apiError({ ...problem, status }, Number(headers.get("Retry-After")) || undefined);
}

/**
 * Replaces half a surrogate pair, which `slice` can leave in a string and which UTF-8 cannot hold.
 * @param {string} _key
 * @param {unknown} value
 */
export function wellFormed(_key, value) {
  return typeof value === "string" ? value.toWellFormed() : value;
}

/** @param {string} id */
export function segment(id) {
  // A URL resolves these, however they are encoded, so the request would go to another resource.
  if (["", ".", "..", undefined, null].includes(id))
    throw new EverturnError(`${JSON.stringify(id)} cannot be used as an id`);
  return encodeURIComponent(id);
}

/** @param {unknown} error */
export function isTransient(error) {
  return (
    error instanceof Unavailable ||
    (error instanceof ApiError && (error.status >= 500 || [408, 429].includes(error.status)))
  );
}

/**
 * Waits before a request is repeated.
 * @param {number} failures How many tries in a row have failed before this one.
 * @param {unknown} error
 * @param {AbortSignal} [signal]
 */
export function backOff(failures, error, signal) {
  const asked = error instanceof ApiError ? (error.retryAfterSeconds ?? 0) * 1000 : 0;
  const own = Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
  return pause(Math.max(asked, own), signal);
}

/**
 * Resolves after some time, or as soon as the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", end);
  });
}

/**
 * Repeats a request while it fails in a way that may pass.
 * @template T
 * @param {() => Promise<T>} request
 * @param {number} retries
 * @param {AbortSignal} [signal]
 */
export async function retrying(request, retries, signal) {
  for (let failures = 0; ; failures++) {
    try {
      return await request();
    } catch (error) {
      if (failures >= retries || !isTransient(error)) throw error;
      await backOff(failures, error, signal);
      signal?.throwIfAborted();
    }
  }
}
