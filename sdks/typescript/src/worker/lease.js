import { retrying } from "../http.js";

/** @import {Http} from "../http.js" */
/** @import {Grant} from "./protocol.js" */

/** Returns the milliseconds on a clock that all threads share, and that goes on while the process is frozen. */
export function now() {
  return Number(process.hrtime.bigint()) / 1e6;
}

/** This worker's hold on one turn or call, and what the heartbeat has said about it. */
export class Lease {
  #http;
  #validUntil = 0;
  /** @type {(() => void)[]} */
  #awaitingNews = [];
  cancelled = new AbortController();
  lost = new AbortController();
  /** The worker is shutting down, so a turn goes to another before its next step. */
  isDraining = false;

  /**
   * @param {Grant} grant
   * @param {Http} http
   */
  constructor(grant, http) {
    this.grant = grant;
    this.#http = http;
  }

  /** @param {number} validUntil */
  renew(validUntil) {
    this.#validUntil = Math.max(this.#validUntil, validUntil);
    for (const wake of this.#awaitingNews.splice(0)) wake();
  }

  lose() {
    this.lost.abort(new DOMException("the lease is over", "AbortError"));
    this.renew(0);
  }

  cancel() {
    this.cancelled.abort(new DOMException("the work was cancelled", "AbortError"));
  }

  /** Returns whether new work may start. A lease that has lapsed by this clock waits for the gateway's word. */
  async isHeld() {
    while (!this.lost.signal.aborted && now() >= this.#validUntil) {
      await new Promise((resolve) => this.#awaitingNews.push(() => resolve(undefined)));
    }
    return !this.lost.signal.aborted;
  }

  /**
   * Sends a request until it is answered.
   * @template T
   * @param {"steps" | "wait" | "end" | "deltas" | "progress"} action
   * @param {object} body
   * @param {{signal?: AbortSignal, retries?: number}} [options]
   * @returns {Promise<T>}
   */
  post(action, body, { signal, retries = Infinity } = {}) {
    const path = `/work/leases/${this.grant.id}/${action}`;
    return retrying(() => this.#http.json("POST", path, { body, signal }), retries, signal);
  }

  /** @param {string} path The file's path under the lease. */
  file(path) {
    const { signal } = this.lost;
    return retrying(
      () => this.#http.bytes("GET", `/work/leases/${this.grant.id}${path}`, { signal }),
      Infinity,
      signal,
    );
  }
}
