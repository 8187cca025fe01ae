import { pause } from "../http.js";

/** @import {Lease} from "./lease.js" */

const MESSAGE_BYTES = 512;
/** The gateway records a call's progress no more often than this. */
const PAUSE_MS = 1000;
const RETRIES = 2;

/** Shows the user how far a running tool is. It sends only the latest report, so a tool may report as often as it likes. */
export class Progress {
  #lease;
  #key;
  /** @type {object | undefined} */
  #unsent;
  #closed = new AbortController();

  /**
   * @param {Lease} lease
   * @param {string} key
   */
  constructor(lease, key) {
    this.#lease = lease;
    this.#key = key;
  }

  /**
   * @param {string} [message]
   * @param {{fraction?: number}} [options]
   */
  report(message, { fraction } = {}) {
    if (message !== undefined && typeof message !== "string")
      throw new TypeError(`A report's message must be a text, and this is of the type ${typeof message}.`);
    if (fraction !== undefined && !(typeof fraction === "number" && fraction >= 0 && fraction <= 1))
      throw new RangeError(`The fraction must be from 0 to 1, and is ${fraction}.`);
    const isSending = this.#unsent !== undefined;
    const { read } = new TextEncoder().encodeInto(message ?? "", new Uint8Array(MESSAGE_BYTES));
    this.#unsent = { key: this.#key, message: message?.slice(0, read), fraction };
    if (!isSending) this.#send().catch(() => (this.#unsent = undefined));
  }

  close() {
    this.#closed.abort();
  }

  async #send() {
    const { signal } = this.#closed;
    while (this.#unsent && !signal.aborted) {
      const report = this.#unsent;
      /** @type {{recorded: boolean}} */
      const { recorded } = await this.#lease.post("progress", report, { signal, retries: RETRIES });
      await pause(PAUSE_MS, signal);
      if (recorded && this.#unsent === report) this.#unsent = undefined;
    }
  }
}
