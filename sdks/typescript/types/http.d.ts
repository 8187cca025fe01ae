/**
 * Replaces half a surrogate pair, which `slice` can leave in a string and which UTF-8 cannot hold.
 * @param {string} _key
 * @param {unknown} value
 */
export function wellFormed(_key: string, value: unknown): unknown;
/** @param {string} id */
export function segment(id: string): string;
/** @param {unknown} error */
export function isTransient(error: unknown): boolean;
/**
 * Waits before a request is repeated.
 * @param {number} failures How many tries in a row have failed before this one.
 * @param {unknown} error
 * @param {AbortSignal} [signal]
 */
export function backOff(failures: number, error: unknown, signal?: AbortSignal): Promise<void>;
/**
 * Resolves after some time, or as soon as the signal aborts.
 * @param {number} ms
 * @param {AbortSignal} [signal]
 * @returns {Promise<void>}
 */
export function pause(ms: number, signal?: AbortSignal): Promise<void>;
/**
 * Repeats a request while it fails in a way that may pass.
 * @template T
 * @param {() => Promise<T>} request
 * @param {number} retries
 * @param {AbortSignal} [signal]
 */
export function retrying<T>(request: () => Promise<T>, retries: number, signal?: AbortSignal): Promise<T>;
/** Makes single requests to one project. */
export class Http {
    /** @param {Settings} settings */
    constructor({ url, token, project }: Settings);
    /**
     * Returns a successful response, whose body is still to be read.
     * @param {string} method
     * @param {string} path
     * @param {RequestOptions} options
     */
    open(method: string, path: string, { body, query, headers, signal }: RequestOptions): Promise<Response>;
    /**
     * Returns a response's whole body.
     * @param {string} method
     * @param {string} path
     * @param {RequestOptions & {timeoutMs?: number}} options
     */
    bytes(method: string, path: string, options: RequestOptions & {
        timeoutMs?: number;
    }): Promise<Uint8Array<ArrayBuffer>>;
    /**
     * @template T
     * @param {string} method
     * @param {string} path
     * @param {RequestOptions & {timeoutMs?: number}} options
     * @returns {Promise<T>}
     */
    json<T>(method: string, path: string, options: RequestOptions & {
        timeoutMs?: number;
    }): Promise<T>;
    /**
     * Turns a failure of the network into a `Unavailable`.
     * @template T
     * @param {Promise<T>} pending
     * @param {AbortSignal} [signal]
     */
    connected<T>(pending: Promise<T>, signal?: AbortSignal): Promise<T>;
    #private;
}
/** Aborts a request when the gateway is silent for too long, or when the caller's own signal aborts. */
export class Watchdog {
    /**
     * @param {number} limitMs
     * @param {AbortSignal} [outer]
     */
    constructor(limitMs: number, outer?: AbortSignal);
    signal: AbortSignal;
    restart(): void;
    stop(): void;
    #private;
}
export type RequestOptions = {
    /**
     * It is sent as JSON, unless it is a `Uint8Array` or a `Blob`.
     */
    body?: unknown;
    query?: Record<string, string | number | boolean | undefined> | undefined;
    headers?: Record<string, string> | undefined;
    signal?: AbortSignal | undefined;
};
import type { Settings } from "./settings.js";
