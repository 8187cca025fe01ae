/** @import {Scope} from "./context.js" */
/** @type {AsyncLocalStorage<Scope>} */
export const scope: AsyncLocalStorage<Scope>;
import { AsyncLocalStorage } from "node:async_hooks";
import type { Scope } from "./context.js";
