/**
 * One of an agent's guards.
 * @typedef {object} Guard
 * @property {string} tool The tool that judges, which may be of any kind.
 * @property {"message" | "call" | "reply"} on
 * @property {string[]} [tools] The tools whose calls it judges. The default is all tools.
 */

/**
 * What a guard is given to judge.
 * @typedef {{on: "message" | "reply", text: string, files: import("../api.js").FileInfo[]}
 *   | {on: "call", tool: string, arguments: Record<string, unknown>}} Judged
 */

/** @typedef {{verdict: "allow" | "rewrite" | "block" | "ask", reason?: string, text?: string, arguments?: object}} Verdict */

export const GUARD_OPTIONS = { tool: "string", on: "string", tools: "object" };

/** Makes the answers that a guard can give. */
export const Verdict = {
  /** @returns {Verdict} */
  allow: () => ({ verdict: "allow" }),

  /**
   * Puts a text in the place of a message or a reply, or arguments in the place of a call's.
   * @param {string | object} replacement
   * @returns {Verdict}
   */
  rewrite: (replacement) =>
    typeof replacement === "string"
      ? { verdict: "rewrite", text: replacement }
      : { verdict: "rewrite", arguments: replacement },

  /**
   * Fails the turn or the call. The user is shown `text` in place of a reply.
   * @param {string} [reason]
   * @param {{text?: string}} [options]
   * @returns {Verdict}
   */
  block: (reason, { text } = {}) => ({ verdict: "block", reason, text }),

  /**
   * Leaves the decision to a person, who is shown the reason.
   * @param {string} [reason]
   * @returns {Verdict}
   */
  ask: (reason) => ({ verdict: "ask", reason }),
};
