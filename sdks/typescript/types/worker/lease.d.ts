/** @import {Http} from "../http.js" */
/** @import {Grant} from "./protocol.js" */
/** Returns the milliseconds on a clock that all threads share, and that goes on while the process is frozen. */
export function now(): number;
/** This worker's hold on one turn or call, and what the heartbeat has said about it. */
export class Lease {
    /**
     * @param {Grant} grant
     * @param {Http} http
     */
    constructor(grant: Grant, http: Http);
    cancelled: AbortController;
    lost: AbortController;
    /** The worker is shutting down, so a turn goes to another before its next step. */
    isDraining: boolean;
    grant: Grant;
    /** @param {number} validUntil */
    renew(validUntil: number): void;
    lose(): void;
    cancel(): void;
    /** Returns whether new work may start. A lease that has lapsed by this clock waits for the gateway's word. */
    isHeld(): Promise<boolean>;
    /**
     * Sends a request until it is answered.
     * @template T
     * @param {"steps" | "wait" | "end" | "deltas" | "progress"} action
     * @param {object} body
     * @param {{signal?: AbortSignal, retries?: number}} [options]
     * @returns {Promise<T>}
     */
    post<T>(action: "steps" | "wait" | "end" | "deltas" | "progress", body: object, { signal, retries }?: {
        signal?: AbortSignal;
        retries?: number;
    }): Promise<T>;
    /** @param {string} path The file's path under the lease. */
    file(path: string): Promise<Uint8Array<ArrayBuffer>>;
    #private;
}
import type { Grant } from "./protocol.js";
import type { Http } from "../http.js";
