export * from "./api.js";
export { Client } from "./client.js";
export { verifySignature } from "./signature.js";
export { ApiError, Conflict, EverturnError, InvalidRequest, InvalidSignature, NotFound, RateLimited, TurnFailed, Unauthorized, Unavailable } from "./errors.js";
