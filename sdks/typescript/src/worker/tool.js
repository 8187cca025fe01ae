import { InvalidRequest, StepFailed } from "../errors.js";
import { stepContext } from "./context.js";
import { checkOptions } from "./options.js";
import { attempt, faultOf, notStored } from "./outcome.js";
import { Progress } from "./progress.js";
import { scope } from "./scope.js";

/** @import {StepContext} from "./context.js" */
/** @import {Lease} from "./lease.js" */
/** @import {Begun, Outcome} from "./protocol.js" */

/** @typedef {{message: string, path?: readonly (PropertyKey | {key: PropertyKey})[]}} Issue */

/**
 * @template T
 * @typedef {{value: T, issues?: undefined} | {issues: readonly Issue[]}} Validated
 */

/**
 * The schema of a library that follows Standard Schema and Standard JSON Schema, such as Zod.
 * @template T
 * @typedef {{"~standard": {
 *   validate: (value: unknown) => Validated<T> | Promise<Validated<T>>,
 *   jsonSchema: {input: (options: {target: "draft-2020-12"}) => Record<string, unknown>},
 * }}} StandardSchema
 */

/**
 * @template T
 * @typedef {object} ToolOptions
 * @property {string} [description] It tells the model what the tool is for.
 * @property {StandardSchema<T> | {type: string, [keyword: string]: unknown, "~standard"?: undefined}} [parameters] The schema of the arguments.
 * @property {boolean | ((args: T) => boolean | Promise<boolean>)} [approval] Whether a call waits for a person.
 * @property {object} [approvalWhen] A JSON Schema of the arguments that need approval.
 * @property {boolean} [background] A model's turn goes on while the function runs, and the result starts another.
 * @property {boolean} [showResult] The conversation's user is shown the result.
 * @property {boolean} [readOnly] The function changes nothing, so an evaluation may run it.
 * @property {boolean} [repeatable] A call is safe to run again if it was cut off.
 * @property {boolean} [userMayApprove]
 * @property {number} [approvalExpirySeconds]
 * @property {number} [timeoutSeconds]
 */

const KEY = "call";
const OPTIONS = {
  description: "string",
  parameters: "object or function",
  approval: "boolean or function",
  approvalWhen: "object",
  background: "boolean",
  showResult: "boolean",
  readOnly: "boolean",
  repeatable: "boolean",
  userMayApprove: "boolean",
  approvalExpirySeconds: "number",
  timeoutSeconds: "number",
};

/**
 * A function that the project's agents can call.
 * @template T
 */
export class Tool {
  #options;
  #fn;

  /**
   * @param {string} name
   * @param {ToolOptions<T>} options
   * @param {(args: T, context: StepContext) => unknown} fn
   */
  constructor(name, options, fn) {
    checkOptions(`The tool ${name}`, options, OPTIONS);
    const { description, parameters, approval, repeatable } = options;
    const standard = parameters?.["~standard"];
    if (standard && !standard.jsonSchema) {
      throw new TypeError(
        `The parameters of ${name} cannot give a JSON Schema. Upgrade their library, or convert them with it.`,
      );
    }
    this.#options = options;
    this.#fn = fn;
    this.declaration = {
      name,
      description,
      parameters: /** @type {unknown} */ (standard?.jsonSchema.input({ target: "draft-2020-12" }) ?? parameters),
      approval: typeof approval === "function" ? undefined : approval,
      approval_when: options.approvalWhen,
      background: options.background,
      show_result: options.showResult,
      read_only: options.readOnly,
      repeatable,
      user_may_approve: options.userMayApprove,
      approval_expiry_seconds: options.approvalExpirySeconds,
      timeout_seconds: options.timeoutSeconds,
    };
  }

  /**
   * Carries out one call, and returns when its lease is over.
   * @param {Lease} lease
   */
  async answer(lease) {
    const { grant, cancelled, lost } = lease;
    const isDangerous = !this.#options.repeatable;
    const { approval, run } = await this.#prepare(grant.arguments ?? {});
    /** @type {{steps: Begun[]}} */
    const { steps } = await lease.post("steps", { begin: [{ key: KEY, kind: "tool", approval }] });
    if (steps[0]?.status !== "run" || !(await lease.isHeld())) return;
    if (cancelled.signal.aborted)
      return finish(lease, { error: { code: "not_started", message: "the call was stopped before it started" } });
    // A dangerous call outlives its lease, because its late finish tells everyone what happened.
    if (!isDangerous) lost.signal.addEventListener("abort", () => lease.cancel());
    const { signal } = cancelled;
    const progress = new Progress(lease, KEY);
    const context = stepContext(grant, steps[0], signal, progress);
    const name = `The tool ${grant.name}`;
    const { outcome, cause } = await attempt(() => scope.run({ step: context }, run, context), {
      name,
      maxBytes: grant.result_bytes,
      isDangerous,
      signal,
    });
    progress.close();
    if (outcome.error && !signal.aborted)
      console.error(`everturn: the tool ${grant.name} failed in ${grant.conversation}:`, cause);
    try {
      await finish(lease, outcome);
    } catch (error) {
      if (!(error instanceof InvalidRequest)) throw error;
      await finish(lease, notStored(name, error));
    }
  }

  /**
   * If the arguments are refused or the test for approval throws, the call fails without reaching the function.
   * @param {unknown} given
   * @returns {Promise<{approval: boolean, run: (context: StepContext) => unknown}>}
   */
  async #prepare(given) {
    const { approval, parameters } = this.#options;
    try {
      refuseRounded(given);
      const checked = (await parameters?.["~standard"]?.validate(given)) ?? { value: /** @type {T} */ (given) };
      if (checked.issues) throw new StepFailed("invalid_arguments", checked.issues.map(describe).join("; "));
      const { value } = checked;
      return {
        approval: typeof approval === "function" && Boolean(await approval(value)),
        run: (context) => this.#fn(value, context),
      };
    } catch (cause) {
      const { code, message } = faultOf(cause);
      return { approval: false, run: () => Promise.reject(new StepFailed(code, message, { cause })) };
    }
  }
}

/**
 * @param {Lease} lease
 * @param {Outcome} outcome
 */
async function finish(lease, outcome) {
  await lease.post("steps", { finish: [{ key: KEY, ...outcome }] });
}

/**
 * `JSON.parse` rounds a large integer, so a tool would act on another id than the one that was asked for and approved.
 * @param {unknown} value
 */
export function refuseRounded(value) {
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21) {
    throw new StepFailed(
      "invalid_arguments",
      `a number near ${value} is too large for this tool to read exactly; it must be a string`,
    );
  }
  if (value instanceof Object) Object.values(value).forEach(refuseRounded);
}

/** @param {Issue} issue */
function describe({ message, path = [] }) {
  const place = path.map((part) => String(typeof part === "object" ? part.key : part)).join(".");
  return place ? `${place}: ${message}` : message;
}
