/** @import {News, Order, Start} from "./heartbeat.js" */
/** @import {Grant} from "./protocol.js" */
/**
 * Claims work and carries it out. After `stop` aborts, it returns once the running steps have finished.
 * @param {Start} start
 * @param {(lease: Lease) => Promise<void>} answer
 * @param {AbortSignal} stop
 */
export function work(start: Start, answer: (lease: Lease) => Promise<void>, stop: AbortSignal): Promise<void>;
import type { Start } from "./heartbeat.js";
import { Lease } from "./lease.js";
