/**
 * Returns a value as JSON. It throws where `JSON.stringify` would silently lose data, as it does with a `Map` or `NaN`.
 * @param {unknown} value
 * @param {number} maxBytes
 */
export function serialise(value: unknown, maxBytes: number): string;
/**
 * @param {unknown} error
 * @returns {Fault}
 */
export function faultOf(error: unknown): Fault;
/**
 * Returns the outcome of a function that has run, but whose result cannot be kept.
 * @param {string} name
 * @param {unknown} error
 * @returns {Outcome}
 */
export function notStored(name: string, error: unknown): Outcome;
/**
 * Runs a user's function, and never throws.
 * @param {() => unknown} run
 * @param {{name: string, maxBytes: number, isDangerous: boolean, signal: AbortSignal}} step
 * @returns {Promise<{outcome: Outcome, cause?: unknown}>}
 */
export function attempt(run: () => unknown, { name, maxBytes, isDangerous, signal }: {
    name: string;
    maxBytes: number;
    isDangerous: boolean;
    signal: AbortSignal;
}): Promise<{
    outcome: Outcome;
    cause?: unknown;
}>;
/**
 * Returns a step's result or throws its error, in the same way on the first run and in a replay.
 * @param {Outcome} outcome
 * @param {unknown} [cause]
 */
export function unwrap({ result, error, uncertain, resolved }: Outcome, cause?: unknown): unknown;
import type { Fault } from "../api.js";
import type { Outcome } from "./protocol.js";
