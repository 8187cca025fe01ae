export * from "./browser.js";
export { App } from "./worker/app.js";
export type StepContext = import("./worker/context.js").StepContext;
export type PastTurn = import("./worker/protocol.js").PastTurn;
export type ModelStep = import("./worker/turn.js").ModelStep;
export { Resolved, StepFailed, Uncertain } from "./errors.js";
export { currentStep, currentTurn } from "./worker/context.js";
export { Reply, Turn } from "./worker/turn.js";
