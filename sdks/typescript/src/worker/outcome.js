// This file turns what the user's functions return or throw into what is stored, and back.

import { inspect } from "node:util";
import { ApiError, Resolved, StepFailed, Uncertain } from "../errors.js";
import { wellFormed } from "../http.js";

/** @import {Fault} from "../api.js" */
/** @import {Outcome} from "./protocol.js" */

const MESSAGE_CHARACTERS = 4000;
/** The gateway reads 128 levels of JSON, and a request has some of its own. */
const DEPTH = 100;

/**
 * Returns a value as JSON. It throws where `JSON.stringify` would silently lose data, as it does with a `Map` or `NaN`.
 * @param {unknown} value
 * @param {number} maxBytes
 */
export function serialise(value, maxBytes) {
  const depths = new WeakMap();
  const json = JSON.stringify(value ?? null, function (key, member) {
    const type = Object.prototype.toString.call(member).slice(8, -1);
    const isPlain =
      ["Object", "Array", "String", "Boolean", "Null", "Undefined"].includes(type) || Number.isFinite(member);
    if (!isPlain)
      throw new TypeError(
        `JSON cannot hold the ${type}${type === "Number" ? ` ${member}` : ""}${key && ` at "${key}"`}`,
      );
    if (!key.isWellFormed()) throw new TypeError("a key holds half a surrogate pair");
    const depth = (depths.get(this) ?? 0) + 1;
    if (depth > DEPTH) throw new RangeError(`it is nested more than ${DEPTH} deep`);
    if (member instanceof Object) depths.set(member, depth);
    return wellFormed(key, member);
  });
  const bytes = Buffer.byteLength(json);
  if (bytes > maxBytes) throw new RangeError(`it has ${bytes} bytes as JSON, and the limit is ${maxBytes}`);
  return json;
}

/**
 * @param {unknown} error
 * @returns {Fault}
 */
export function faultOf(error) {
  const hasCode = error instanceof StepFailed || error instanceof Uncertain || error instanceof ApiError;
  if (error instanceof Error) {
    const name = error.name === "Error" ? error.constructor.name : error.name;
    return {
      code: String(hasCode ? error.code : name) || "Error",
      message: String(error.message).slice(0, MESSAGE_CHARACTERS),
    };
  }
  return { code: "Error", message: (typeof error === "string" ? error : inspect(error)).slice(0, MESSAGE_CHARACTERS) };
}

/**
 * Returns the outcome of a function that has run, but whose result cannot be kept.
 * @param {string} name
 * @param {unknown} error
 * @returns {Outcome}
 */
export function notStored(name, error) {
  const message = `${name} ran, but its result cannot be stored: ${faultOf(error).message}. Return plain JSON, or store the data yourself and return its id.`;
  return { error: { code: "result_not_stored", message }, uncertain: true };
}

/**
 * Runs a user's function, and never throws.
 * @param {() => unknown} run
 * @param {{name: string, maxBytes: number, isDangerous: boolean, signal: AbortSignal}} step
 * @returns {Promise<{outcome: Outcome, cause?: unknown}>}
 */
export async function attempt(run, { name, maxBytes, isDangerous, signal }) {
  let value;
  try {
    value = await run();
  } catch (cause) {
    // A request that was aborted half way may have arrived.
    const uncertain = cause instanceof Uncertain || (isDangerous && signal.aborted);
    return { outcome: { error: faultOf(cause), uncertain }, cause };
  }
  try {
    return { outcome: { result: JSON.parse(serialise(value, maxBytes)) } };
  } catch (cause) {
    return { outcome: notStored(name, cause), cause };
  }
}

/**
 * Returns a step's result or throws its error, in the same way on the first run and in a replay.
 * @param {Outcome} outcome
 * @param {unknown} [cause]
 */
export function unwrap({ result = null, error, uncertain, resolved }, cause) {
  if (error && uncertain) throw new Uncertain(error.message, { code: error.code, cause });
  if (error) throw new StepFailed(error.code, error.message, { cause });
  if (resolved) throw new Resolved(String(result ?? ""));
  // The finish may not have been sent yet, and the caller is free to change what it gets.
  return structuredClone(result);
}
