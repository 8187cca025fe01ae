// This thread keeps one claim open. Leases therefore last while the user's code blocks the main event loop.

import { parentPort, workerData } from "node:worker_threads";
import { ApiError } from "../errors.js";
import { backOff, Http, isTransient, pause } from "../http.js";
import { now } from "./lease.js";

/** @import {Problem} from "../api.js" */
/** @import {Settings} from "../settings.js" */
/** @import {Claimed, Grant} from "./protocol.js" */

/** @typedef {{settings: Settings, identity: object, slots: number}} Start */
/** @typedef {{drain: true} | {release: string}} Order */
/**
 * @typedef {{leases: Grant[], cancelled: string[], ended: string[], validUntil: [string, number][]}
 *   | {refused: Problem}
 *   | {warning: string}} News
 */

/** These are a few seconds more than the gateway waits before it answers. */
const HOLDING_TIMEOUT_MS = 6000;
const IDLE_TIMEOUT_MS = 60_000;
/** A lease lapses a second after its claim is disconnected, so the next one cannot wait long. */
const HOLDING_PAUSE_MS = 200;
const REMEMBERED_LEASES = 4096;

const { settings, identity, slots } = /** @type {Start} */ (workerData);
const http = new Http(settings);
/** The leases that the gateway should keep alive. */
const holding = new Set();
/** The leases whose code still runs, which includes lost ones with a dangerous step. */
const busy = new Set();
/** Running a lease twice would be told `run` twice for the same step, so a repeated one is ignored. */
const seen = new Set();
let draining = false;
let claim = { interrupt: new AbortController(), slots };

/** @param {News} news */
const tell = (news) => parentPort?.postMessage(news);

parentPort?.on("message", (/** @type {Order} */ order) => {
  if ("drain" in order) {
    draining = true;
    claim.interrupt.abort();
  } else {
    holding.delete(order.release);
    busy.delete(order.release);
    if (claim.slots === 0 && !draining) claim.interrupt.abort();
  }
});

async function claimOnce() {
  claim = { interrupt: new AbortController(), slots: draining ? 0 : Math.max(0, slots - busy.size) };
  const [named, sent] = [[...holding], now()];
  /** @type {Claimed} */
  const answer = await http.json("POST", "/work/claim", {
    body: { ...identity, slots: claim.slots, holding: named, draining },
    signal: claim.interrupt.signal,
    timeoutMs: named.length ? HOLDING_TIMEOUT_MS : IDLE_TIMEOUT_MS,
  });
  const { cancelled = [], ended = [] } = answer;
  const leases = (answer.leases ?? []).filter(({ id }) => !seen.has(id));
  const lifeMs = answer.lease_seconds * 1000;
  /** @type {[string, number][]} */
  const validUntil = named.map((id) => [id, sent + lifeMs]);
  for (const { id } of leases) {
    for (const set of [holding, busy, seen]) set.add(id);
    if (seen.size > REMEMBERED_LEASES) seen.delete(seen.values().next().value);
    validUntil.push([id, now() + lifeMs]);
  }
  for (const id of ended) holding.delete(id);
  tell({ leases, cancelled, ended, validUntil });
  // An answer that comes at once and changes nothing would otherwise make this loop spin.
  if (!leases.length && !ended.length) await pause(sent + HOLDING_PAUSE_MS - now(), claim.interrupt.signal);
}

for (let failures = 0; ; ) {
  try {
    await claimOnce();
    failures = 0;
  } catch (error) {
    if (claim.interrupt.signal.aborted) continue;
    if (!isTransient(error)) {
      if (!(error instanceof ApiError)) throw error;
      tell({ refused: error.problem });
      break;
    }
    if (failures === 1) tell({ warning: `still trying to claim work: ${error}` });
    await (holding.size ? pause(HOLDING_PAUSE_MS) : backOff(failures, error));
    failures++;
  }
}
