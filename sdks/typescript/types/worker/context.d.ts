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
export function currentTurn(): import("./turn.js").Turn | undefined;
/** Returns the context of the tool or the step that is running, if there is one. */
export function currentStep(): StepContext | undefined;
/**
 * @param {Grant} grant
 * @param {Begun} begun
 * @param {AbortSignal} signal
 * @param {Progress} progress
 * @returns {StepContext}
 */
export function stepContext({ principal, conversation, traceparent }: Grant, begun: Begun, signal: AbortSignal, progress: Progress): StepContext;
/**
 * What a tool or a step knows of its call.
 */
export type StepContext = {
    /**
     * It is the same in every attempt of this call, and in no other call.
     */
    idempotencyKey: string;
    /**
     * Who is speaking.
     */
    principal: Principal | undefined;
    conversation: string;
    /**
     * Whether a person approved the call.
     */
    approved: boolean;
    /**
     * What a guard or an approver has put in place of the arguments, if either has.
     */
    editedArguments: Record<string, unknown> | undefined;
    /**
     * Shows the user how far the work is. Call it as often as you like.
     */
    progress: (message?: string, options?: {
        fraction?: number;
    }) => void;
    /**
     * It aborts when the work should stop.
     */
    signal: AbortSignal;
    /**
     * The trace that your spans should continue.
     */
    traceparent: string | undefined;
};
/**
 * What the calling code runs inside. `key` is that of the enclosing step of a turn.
 */
export type Scope = {
    turn?: import("./turn.js").Turn;
    step?: StepContext;
    key?: string;
};
import type { Grant } from "./protocol.js";
import type { Begun } from "./protocol.js";
import type { Progress } from "./progress.js";
import type { Principal } from "../api.js";
