// This has a file of its own so that the package's public declarations do not need Node's types.

import { AsyncLocalStorage } from "node:async_hooks";

/** @import {Scope} from "./context.js" */

/** @type {AsyncLocalStorage<Scope>} */
export const scope = new AsyncLocalStorage();
