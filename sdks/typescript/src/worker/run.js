import { setImmediate as nextTick } from "node:timers/promises";
import { InvalidRequest } from "../errors.js";
import { stepContext } from "./context.js";
import { attempt, faultOf, unwrap } from "./outcome.js";
import { Progress } from "./progress.js";
import { scope } from "./scope.js";

/** @import {Scope, StepContext} from "./context.js" */
/** @import {Lease} from "./lease.js" */
/** @import {Begin, Begun, Ending, Finish, Outcome} from "./protocol.js" */

/**
 * A step that the turn's code awaits.
 * @typedef {object} Step
 * @property {Begin} begin
 * @property {(context: StepContext) => unknown} [run] Only the steps that this worker carries out have it.
 * @property {(outcome: Outcome) => Partial<Finish>} [details] It is called when `run` has ended, and adds to the finish.
 * @property {Scope | undefined} scope
 * @property {(result: unknown) => void} resolve
 * @property {(error: unknown) => void} reject
 */

/** A request takes no more steps once it has this many, or this many bytes. */
const BATCH_STEPS = 32;
const BATCH_BYTES = 256 * 1024;
/** A turn parks only when its code has reached no step for this long, because a parallel branch may be about to. */
const QUIET_MS = 250;

/**
 * Carries the steps of one turn to the gateway and back, with one request at a time.
 *
 * When the turn parks, is cancelled or loses its lease, its steps never settle, and its code is left to the garbage
 * collector. An exception could be caught, and the code would then go on without a lease.
 */
export class Run {
  #lease;
  /** @type {Finish[]} */
  #finishes = [];
  /** @type {Step[]} */
  #begins = [];
  /** @type {Map<string, Step>} */
  #waiting = new Map();
  /** @type {Set<Step>} */
  #running = new Set();
  /** @type {Ending | undefined} */
  #ending;
  /** Whether the code has reached a step that is left to the next worker. */
  #isHeldBack = false;
  #stopped = new AbortController();
  #changed = new AbortController();
  /** It aborts when this worker stops running the turn's code. */
  signal = this.#stopped.signal;

  /** @param {Lease} lease */
  constructor(lease) {
    this.#lease = lease;
    const { cancelled, lost } = lease;
    cancelled.signal.addEventListener("abort", () =>
      this.#stop(cancelled.signal.reason, { error: faultOf(cancelled.signal.reason) }),
    );
    lost.signal.addEventListener("abort", () => this.#stop(lost.signal.reason));
  }

  /**
   * @param {Begin} begin
   * @param {Pick<Step, "run" | "details">} [work]
   * @returns {Promise<unknown>}
   */
  step(begin, work) {
    return new Promise((resolve, reject) => {
      const step = { begin, ...work, scope: scope.getStore(), resolve, reject };
      // A running step cannot finish without the steps inside it.
      const isNeeded = step.scope?.key !== undefined;
      if (this.signal.aborted) this.#abandon(step);
      else if (!isNeeded && (this.#lease.isDraining || this.#ending)) this.#isHeldBack = true;
      else this.#begins.push(step);
      this.#changed.abort();
    });
  }

  /**
   * Ends the turn once its running steps have finished.
   * @param {Ending} ending
   */
  end(ending) {
    if (!this.signal.aborted) this.#ending = ending;
    this.#changed.abort();
  }

  /** Returns when the lease is over, and no dangerous step is running. */
  async drive() {
    const lease = this.#lease;
    for (;;) {
      // The code runs on to its next step first, so that one request carries a finish and the following begin.
      await nextTick();
      this.#changed = new AbortController();
      const isIdle = this.#running.size === 0;
      try {
        if (this.#finishes.length || this.#begins.length) await this.#exchange();
        else if (isIdle && lease.lost.signal.aborted) return;
        else if (isIdle && (this.#ending || this.#isHeldBack)) await this.#close(this.#ending ?? { release: true });
        else if (this.#waiting.size) await this.#wait(isIdle);
        else await new Promise((resolve) => this.#changed.signal.addEventListener("abort", resolve));
      } catch (error) {
        this.#refused(error);
      }
    }
  }

  async #exchange() {
    let [count, bytes] = [0, 0];
    /** @param {object} item */
    const overflows = (item) => {
      bytes += Buffer.byteLength(JSON.stringify(item));
      return ++count > 1 && (count > BATCH_STEPS || bytes > BATCH_BYTES);
    };
    const finish = takeUntil(this.#finishes, overflows);
    const steps = takeUntil(this.#begins, ({ begin }) => overflows(begin));
    /** @type {{steps: Begun[]}} */
    let answer;
    try {
      answer = await this.#lease.post("steps", { finish, begin: steps.map(({ begin }) => begin) });
    } catch (error) {
      this.#refused(
        error,
        [...finish, ...steps.map(({ begin }) => begin)].map(({ key }) => key),
      );
      for (const step of steps) this.#abandon(step);
      // One bad begin must not make the steps before it uncertain.
      if (steps.length && !this.#lease.lost.signal.aborted) this.#finishes.unshift(...finish);
      return;
    }
    for (const step of steps) {
      const begun = answer.steps.find(({ key }) => key === step.begin.key);
      if (begun?.status === "run") this.#execute(step, begun);
      else if (!begun || this.signal.aborted) this.#abandon(step);
      else if (begun.status === "wait") this.#waiting.set(begun.key, step);
      else this.#settle(step, () => unwrap(begun));
    }
  }

  /**
   * @param {Step} step
   * @param {Begun} begun
   */
  async #execute(step, begun) {
    const { key } = step.begin;
    const { grant, cancelled } = this.#lease;
    const dangerous = isDangerous(step);
    this.#running.add(step);
    const isHeld = await this.#lease.isHeld();
    if (isHeld && !this.signal.aborted) {
      // A dangerous step outlives its lease, because its late finish tells everyone what happened.
      const signal = dangerous ? cancelled.signal : this.signal;
      const progress = new Progress(this.#lease, key);
      const context = stepContext(grant, begun, signal, progress);
      const run = () => scope.run({ ...step.scope, step: context, key }, () => step.run?.(context));
      const { outcome, cause } = await attempt(run, {
        name: `The step ${key}`,
        maxBytes: grant.result_bytes,
        isDangerous: dangerous,
        signal,
      });
      progress.close();
      const details = step.details?.(outcome);
      if (this.#running.has(step)) this.#finishes.push({ key, ...details, ...outcome });
      this.#settle(step, () => unwrap(outcome, cause));
    } else {
      if (isHeld && dangerous)
        this.#finishes.push({ key, error: { code: "cancelled", message: "the turn ended before the step started" } });
      this.#abandon(step);
    }
    this.#running.delete(step);
    this.#changed.abort();
  }

  /** @param {boolean} isIdle */
  async #wait(isIdle) {
    const [keys, changed, hangUp] = [[...this.#waiting.keys()], this.#changed.signal, new AbortController()];
    changed.addEventListener("abort", () => hangUp.abort());
    const quiet = isIdle ? setTimeout(() => hangUp.abort(), QUIET_MS) : undefined;
    /** @type {{status: "ready" | "pending" | "parked", keys?: string[]}} */
    let answer;
    try {
      answer = await this.#lease.post("wait", { keys, may_park: false }, { signal: hangUp.signal });
    } catch (error) {
      if (!hangUp.signal.aborted) throw error;
      if (changed.aborted) return;
      // This request is never hung up on, because only its answer says whether the lease is over.
      answer = await this.#lease.post("wait", { keys, may_park: true });
    } finally {
      clearTimeout(quiet);
    }
    if (answer.status === "parked") this.#lease.lose();
    for (const key of answer.keys ?? []) {
      const step = this.#waiting.get(key);
      if (step) this.#begins.push(step);
      this.#waiting.delete(key);
    }
  }

  /** @param {Ending} ending */
  async #close(ending) {
    await this.#lease.post("end", ending);
    this.#lease.lose();
  }

  /**
   * @param {unknown} error
   * @param {string[]} [keys] The steps in the request.
   */
  #refused(error, keys = []) {
    if (this.#lease.lost.signal.aborted) return;
    const { code, message } = faultOf(error);
    if (error instanceof InvalidRequest && (keys.length || !this.signal.aborted)) {
      // Another worker would send the same request, so the turn fails.
      this.#stop(error, { error: { code, message: keys.length ? `${keys.join(", ")}: ${message}` : message } });
    } else {
      if (code !== "lease_lost") console.error(`everturn: a turn of ${this.#lease.grant.name} was dropped: ${message}`);
      this.#lease.lose();
    }
  }

  /**
   * @param {unknown} reason
   * @param {Ending} [ending]
   */
  #stop(reason, ending) {
    if (this.signal.aborted) return void this.#changed.abort();
    this.#ending = ending;
    this.#stopped.abort(reason);
    for (const step of this.#running) {
      if (!isDangerous(step)) this.#running.delete(step);
    }
    for (const step of [...this.#begins.splice(0), ...this.#waiting.values()]) this.#abandon(step);
    this.#waiting.clear();
    this.#changed.abort();
  }

  /**
   * @param {Step} step
   * @param {() => unknown} result
   */
  #settle(step, result) {
    if (this.signal.aborted) return this.#abandon(step);
    try {
      step.resolve(result());
    } catch (error) {
      step.reject(error);
    }
  }

  /**
   * Leaves a step unsettled, unless it is inside another, which would then never free its slot.
   * @param {Step} step
   */
  #abandon(step) {
    // The delay keeps code that swallows the error in a loop from starving the process.
    if (step.scope?.key !== undefined) setTimeout(() => step.reject(this.signal.reason), QUIET_MS).unref();
  }
}

/** @param {Step} step */
function isDangerous({ begin }) {
  return begin.kind !== "model" && !begin.repeatable;
}

/**
 * Removes and returns the items before the first that passes a test.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => boolean} test
 */
function takeUntil(items, test) {
  const index = items.findIndex(test);
  return items.splice(0, index < 0 ? items.length : index);
}
