/**
 * Returns the claims of a request to an HTTP tool, or throws `InvalidSignature`. It needs no token. Every few minutes it
 * fetches the project's public key, and throws `Unavailable` if it cannot.
 * @param {string | null | undefined} signature The header `Everturn-Signature`.
 * @param {string | Uint8Array | ArrayBuffer} body The body as it arrived, before any parsing.
 * @param {string} audience The tool's URL, as it was declared.
 * @param {{url?: string, project?: string}} [options]
 * @returns {Promise<Claims>}
 */
export function verifySignature(signature: string | null | undefined, body: string | Uint8Array | ArrayBuffer, audience: string, options?: {
    url?: string;
    project?: string;
}): Promise<Claims>;
/**
 * What Everturn vouches for in a call to an HTTP tool.
 */
export type Claims = {
    project: string;
    conversation: string;
    tool: string;
    idempotency_key: string;
    principal: Principal | null;
    epoch: [number, number];
    aud: string;
    exp: number;
    body_sha256: string;
};
import type { Principal } from "./api.js";
