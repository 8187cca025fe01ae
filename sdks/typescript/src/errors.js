/** @import {Problem, TurnInfo} from "./api.js" */

/** The base of this package's errors. */
export class EverturnError extends Error {
  name = "EverturnError";
}

/** The gateway refused a request. Match on `code`, which is stable. */
export class ApiError extends EverturnError {
  name = "ApiError";

  /**
   * @param {Problem} problem
   * @param {number} [retryAfterSeconds]
   */
  constructor(problem, retryAfterSeconds) {
    super(`${problem.detail} (${problem.code})`);
    this.status = problem.status;
    this.code = problem.code;
    this.problem = problem;
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

/** The request is malformed or too large. */
export class InvalidRequest extends ApiError {
  name = "InvalidRequest";
}

/** The token is not valid, or does not allow this. */
export class Unauthorized extends ApiError {
  name = "Unauthorized";
}

/** What the request names does not exist. */
export class NotFound extends ApiError {
  name = "NotFound";
}

/** The request does not fit what is stored. */
export class Conflict extends ApiError {
  name = "Conflict";
}

/** There have been too many requests. */
export class RateLimited extends ApiError {
  name = "RateLimited";
}

/** @type {Record<number, typeof ApiError>} */
const BY_STATUS = {
  400: InvalidRequest,
  401: Unauthorized,
  403: Unauthorized,
  404: NotFound,
  409: Conflict,
  413: InvalidRequest,
  429: RateLimited,
};

/**
 * @param {Problem} problem
 * @param {number} [retryAfterSeconds]
 */
export function apiError(problem, retryAfterSeconds) {
  return new (BY_STATUS[problem.status] ?? ApiError)(problem, retryAfterSeconds);
}

/** The gateway gave no answer, so the request may or may not have taken effect. */
export class Unavailable extends EverturnError {
  name = "Unavailable";
}

/** A turn failed or was cancelled. */
export class TurnFailed extends EverturnError {
  name = "TurnFailed";

  /** @param {TurnInfo} turn */
  constructor(turn) {
    super(turn.error ? `${turn.error.message} (${turn.error.code})` : `turn ${turn.id} was ${turn.status}`);
    this.code = turn.error?.code ?? turn.status;
    this.turn = turn;
  }
}

/** A request cannot be shown to come from Everturn. */
export class InvalidSignature extends EverturnError {
  name = "InvalidSignature";
}

/** A step failed. Each replay throws the same `code` and `message`, and only the first run has a `cause`. */
export class StepFailed extends EverturnError {
  name = "StepFailed";

  /**
   * @param {string} code
   * @param {string} message
   * @param {ErrorOptions} [options]
   */
  constructor(code, message, options) {
    super(message, options);
    this.code = code;
  }
}

/** Nobody knows whether a step took effect. Throw it from a tool or a step to say so. It is not a `StepFailed`. */
export class Uncertain extends EverturnError {
  name = "Uncertain";

  /**
   * @param {string} [message]
   * @param {ErrorOptions & {code?: string}} [options]
   */
  constructor(message = "the outcome is unknown", options = {}) {
    super(message, options);
    this.code = options.code ?? "uncertain";
  }
}

/** A step was cut off, and a person has since found that it happened. Their `text` is all that is known of its result. */
export class Resolved extends Uncertain {
  name = "Resolved";

  /** @param {string} text */
  constructor(text) {
    super(`the step happened, but its result was lost: ${text}`, { code: "resolved" });
    this.text = text;
  }
}
