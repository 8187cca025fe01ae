import { scope } from "./scope.js";

/** @import {Principal} from "../api.js" */
/** @import {Progress} from "./progress.js" */
/** @import {Begun, Grant} from "./protocol.js" */

/**
 * What a tool or a step knows of its call.
 * @typedef {object} StepContext
 * @property {string} idempotencyKey It is the same in every attempt of this call, and in no other call.
 * @property {Principal | undefined} principal Who is speaking.
 * @property {string} conversation
 * @property {boolean} approved Whether a person approved the call.
 * @property {Record<string, unknown> | undefined} editedArguments What a guard or an approver has put in place of the arguments, if either has.
 * @property {(message?: string, options?: {fraction?: number}) => void} progress Shows the user how far the work is. Call it as often as you like.
 * @property {AbortSignal} signal It aborts when the work should stop.
 * @property {string | undefined} traceparent The trace that your spans should continue.
 */

/**
 * What the calling code runs inside. `key` is that of the enclosing step of a turn.
 * @typedef {{turn?: import("./turn.js").Turn, step?: StepContext, key?: string}} Scope
 */

/** Returns the turn whose code is running, if there is one. */
export function currentTurn() {
  return scope.getStore()?.turn;
}

/** Returns the context of the tool or the step that is running, if there is one. */
export function currentStep() {
  return scope.getStore()?.step;
}

/**
 * @param {Grant} grant
 * @param {Begun} begun
 * @param {AbortSignal} signal
 * @param {Progress} progress
 * @returns {StepContext}
 */
export function stepContext({ principal, conversation, traceparent }, begun, signal, progress) {
  return {
    idempotencyKey: begun.idempotency_key ?? "",
    approved: begun.approved ?? false,
    editedArguments: begun.arguments,
    progress: (message, options) => progress.report(message, options),
    principal: principal ?? undefined,
    conversation,
    traceparent,
    signal,
  };
}
