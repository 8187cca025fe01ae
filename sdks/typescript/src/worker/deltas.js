import { pause } from "../http.js";

/** @import {Lease} from "./lease.js" */

/** Text that is written within this time is sent in one request. */
const GATHER_MS = 20;
const RETRIES = 2;

/** Shows readers the text of a model step as it grows. Its finish has the whole text, so a failure here loses nothing. */
export class Deltas {
  #lease;
  #key;
  #unsent = "";
  #at = 0;
  #isSending = false;
  #isClosed = false;

  /**
   * @param {Lease} lease
   * @param {string} key
   */
  constructor(lease, key) {
    this.#lease = lease;
    this.#key = key;
  }

  /** @param {string} text */
  write(text) {
    if (this.#isClosed) return;
    this.#unsent += text;
    if (!this.#isSending) this.#send().catch(() => this.close());
  }

  close() {
    this.#isClosed = true;
  }

  async #send() {
    this.#isSending = true;
    while (!this.#isClosed) {
      // The first half of a surrogate pair waits for its second.
      const text = this.#unsent.replace(/[\ud800-\udbff]$/, "");
      if (!text) break;
      this.#unsent = this.#unsent.slice(text.length);
      /** @type {{at: number}} */
      const answer = await this.#lease.post("deltas", { key: this.#key, at: this.#at, text }, { retries: RETRIES });
      this.#at = answer.at;
      await pause(GATHER_MS);
    }
    this.#isSending = false;
  }
}
