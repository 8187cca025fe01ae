/**
 * @param {Problem} problem
 * @param {number} [retryAfterSeconds]
 */
export function apiError(problem: Problem, retryAfterSeconds?: number): ApiError;
/** @import {Problem, TurnInfo} from "./api.js" */
/** The base of this package's errors. */
export class EverturnError extends Error {
}
/** The gateway refused a request. Match on `code`, which is stable. */
export class ApiError extends EverturnError {
    /**
     * @param {Problem} problem
     * @param {number} [retryAfterSeconds]
     */
    constructor(problem: Problem, retryAfterSeconds?: number);
    status: number;
    code: string;
    problem: Problem;
    retryAfterSeconds: number | undefined;
}
/** The request is malformed or too large. */
export class InvalidRequest extends ApiError {
}
/** The token is not valid, or does not allow this. */
export class Unauthorized extends ApiError {
}
/** What the request names does not exist. */
export class NotFound extends ApiError {
}
/** The request does not fit what is stored. */
export class Conflict extends ApiError {
}
/** There have been too many requests. */
export class RateLimited extends ApiError {
}
/** The gateway gave no answer, so the request may or may not have taken effect. */
export class Unavailable extends EverturnError {
}
/** A turn failed or was cancelled. */
export class TurnFailed extends EverturnError {
    /** @param {TurnInfo} turn */
    constructor(turn: TurnInfo);
    code: string;
    turn: TurnInfo;
}
/** A request cannot be shown to come from Everturn. */
export class InvalidSignature extends EverturnError {
}
/** A step failed. Each replay throws the same `code` and `message`, and only the first run has a `cause`. */
export class StepFailed extends EverturnError {
    /**
     * @param {string} code
     * @param {string} message
     * @param {ErrorOptions} [options]
     */
    constructor(code: string, message: string, options?: ErrorOptions);
    code: string;
}
/** Nobody knows whether a step took effect. Throw it from a tool or a step to say so. It is not a `StepFailed`. */
export class Uncertain extends EverturnError {
    /**
     * @param {string} [message]
     * @param {ErrorOptions & {code?: string}} [options]
     */
    constructor(message?: string, options?: ErrorOptions & {
        code?: string;
    });
    code: string;
}
/** A step was cut off, and a person has since found that it happened. Their `text` is all that is known of its result. */
export class Resolved extends Uncertain {
    /** @param {string} text */
    constructor(text: string);
    text: string;
}
import type { Problem } from "./api.js";
import type { TurnInfo } from "./api.js";
