// This entry holds the part of the package that needs only `fetch` and WebCrypto.

export * from "./api.js";
export { Client } from "./client.js";
export {
  ApiError,
  Conflict,
  EverturnError,
  InvalidRequest,
  InvalidSignature,
  NotFound,
  RateLimited,
  TurnFailed,
  Unauthorized,
  Unavailable,
} from "./errors.js";
export { verifySignature } from "./signature.js";
