import { Worker as Thread } from "node:worker_threads";
import { ApiError, apiError } from "../errors.js";
import { Http } from "../http.js";
import { Lease } from "./lease.js";

/** @import {News, Order, Start} from "./heartbeat.js" */
/** @import {Grant} from "./protocol.js" */

/**
 * Claims work and carries it out. After `stop` aborts, it returns once the running steps have finished.
 * @param {Start} start
 * @param {(lease: Lease) => Promise<void>} answer
 * @param {AbortSignal} stop
 */
export async function work(start, answer, stop) {
  const http = new Http(start.settings);
  /** @type {Map<string, Lease>} */
  const leases = new Map();
  // The options of the main script, such as a loader for TypeScript, are not for this thread.
  const heartbeat = new Thread(new URL("./heartbeat.js", import.meta.url), { workerData: start, execArgv: [] });
  /** @param {Order} order */
  const tell = (order) => heartbeat.postMessage(order);
  /** @type {unknown} */
  let failure;
  let isDraining = false;
  let finish = () => {};

  /** @param {Grant} grant */
  async function hold(grant) {
    const lease = new Lease(grant, http);
    lease.isDraining = isDraining;
    leases.set(grant.id, lease);
    try {
      await answer(lease);
    } catch (error) {
      if (!(error instanceof ApiError && error.code === "lease_lost"))
        console.error(`everturn: a call of ${grant.name} was dropped: ${error}`);
    }
    leases.delete(grant.id);
    tell({ release: grant.id });
    if (isDraining && !leases.size) finish();
  }

  function drain() {
    isDraining = true;
    for (const lease of leases.values()) lease.isDraining = true;
    tell({ drain: true });
    if (!leases.size) finish();
  }

  /** @param {unknown} error */
  function fail(error) {
    failure = error;
    for (const lease of leases.values()) lease.lose();
    drain();
  }

  heartbeat.on("error", fail).on("message", (/** @type {News} */ news) => {
    if ("refused" in news) return fail(apiError(news.refused));
    if ("warning" in news) return console.error(`everturn: ${news.warning}`);
    for (const id of news.cancelled) leases.get(id)?.cancel();
    for (const id of news.ended) leases.get(id)?.lose();
    news.leases.forEach(hold);
    for (const [id, time] of news.validUntil) leases.get(id)?.renew(time);
  });
  await new Promise((resolve) => {
    finish = () => resolve(undefined);
    stop.addEventListener("abort", drain);
  });
  stop.removeEventListener("abort", drain);
  heartbeat.removeAllListeners("message");
  await heartbeat.terminate();
  if (failure) throw failure;
}
