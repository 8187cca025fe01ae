import { Unavailable, InvalidSignature } from "./errors.js";
import { segment } from "./http.js";
import { settingsFrom } from "./settings.js";

/** @import {Principal} from "./api.js" */

/**
 * What Everturn vouches for in a call to an HTTP tool.
 * @typedef {object} Claims
 * @property {string} project
 * @property {string} conversation
 * @property {string} tool
 * @property {string} idempotency_key
 * @property {Principal | null} principal
 * @property {[number, number]} epoch
 * @property {string} aud
 * @property {number} exp
 * @property {string} body_sha256
 */

/** A key that is not known is asked for again, but no more often than this. */
const REFRESH_MS = 5000;
/** A key that the gateway has dropped is trusted for at most this long. */
const KEYS_LIFE_MS = 600_000;
const TIMEOUT_MS = 10_000;

/** @type {Map<string, {at: number, keys: Promise<{kid: string, x: string}[]>}>} */
const fetched = new Map();

/**
 * Returns the claims of a request to an HTTP tool, or throws `InvalidSignature`. It needs no token. Every few minutes it
 * fetches the project's public key, and throws `Unavailable` if it cannot.
 * @param {string | null | undefined} signature The header `Everturn-Signature`.
 * @param {string | Uint8Array | ArrayBuffer} body The body as it arrived, before any parsing.
 * @param {string} audience The tool's URL, as it was declared.
 * @param {{url?: string, project?: string}} [options]
 * @returns {Promise<Claims>}
 */
export async function verifySignature(signature, body, audience, options = {}) {
  if (!signature) throw new InvalidSignature("the request has no Everturn-Signature");
  const { header, claims, signed, proof } = parse(signature);
  const { url, project } = settingsFrom(options);
  /** @param {number} maxAgeMs */
  const find = async (maxAgeMs) =>
    (await keysAt(`${url}/jwks/${segment(project)}`, maxAgeMs)).find(({ kid }) => kid === header?.kid);
  const { x } = (await find(KEYS_LIFE_MS)) ?? (await find(REFRESH_MS)) ?? {};
  if (!x) throw new InvalidSignature("the signature's key is not one of the project's");
  const key = await crypto.subtle.importKey("jwk", { kty: "OKP", crv: "Ed25519", x }, "Ed25519", false, ["verify"]);
  if (!(await crypto.subtle.verify("Ed25519", key, proof, signed)))
    throw new InvalidSignature("the signature is wrong");
  if (!(claims.exp * 1000 > Date.now())) throw new InvalidSignature("the signature has expired");
  if (claims.project !== project) throw new InvalidSignature("the signature is for another project");
  if (claims.aud !== audience) throw new InvalidSignature(`the signature is for ${claims.aud}`);
  if (claims.body_sha256 !== (await sha256(body))) throw new InvalidSignature("the signature is for another body");
  return claims;
}

/**
 * @param {string} address
 * @param {number} maxAgeMs
 */
function keysAt(address, maxAgeMs) {
  let entry = fetched.get(address);
  if (!entry || Date.now() - entry.at > maxAgeMs) {
    entry = { at: Date.now(), keys: fetchKeys(address) };
    fetched.set(address, entry);
  }
  return entry.keys;
}

/** @param {string} address */
async function fetchKeys(address) {
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`it answered ${response.status}`);
    return (await response.json()).keys;
  } catch (cause) {
    fetched.delete(address);
    throw new Unavailable(`the keys at ${address} could not be read`, { cause });
  }
}

/** @param {string} token */
function parse(token) {
  try {
    const [header = "", claims = "", ...proof] = token.split(".");
    /** @param {string} part */
    const bytes = (part) =>
      Uint8Array.from(atob(part.replaceAll("-", "+").replaceAll("_", "/")), (byte) => byte.charCodeAt(0));
    /** @param {string} part */
    const json = (part) => JSON.parse(new TextDecoder().decode(bytes(part)));
    return {
      header: json(header),
      claims: json(claims),
      signed: new TextEncoder().encode(`${header}.${claims}`),
      proof: bytes(proof.join(".")),
    };
  } catch (cause) {
    throw new InvalidSignature("the signature is not a JWT", { cause });
  }
}

/** @param {string | Uint8Array | ArrayBuffer} body */
async function sha256(body) {
  const bytes = typeof body === "string" ? new TextEncoder().encode(body) : new Uint8Array(body);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
