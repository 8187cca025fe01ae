export * from "./browser.js";
export { Resolved, StepFailed, Uncertain } from "./errors.js";
export { App } from "./worker/app.js";
export { currentStep, currentTurn } from "./worker/context.js";
export { Verdict } from "./worker/guard.js";
export { Reply, Turn } from "./worker/turn.js";

/** @typedef {import("./worker/context.js").StepContext} StepContext */
/** @typedef {import("./worker/protocol.js").PastTurn} PastTurn */
/** @typedef {import("./worker/protocol.js").Skill} Skill */
/** @typedef {import("./worker/protocol.js").BuiltInTool} BuiltInTool */
/** @typedef {import("./worker/turn.js").ModelStep} ModelStep */
/** @typedef {import("./worker/turn.js").Passage} Passage */
/** @typedef {import("./worker/turn.js").Message} Message */
/** @typedef {import("./worker/guard.js").Guard} Guard */
/** @typedef {import("./worker/guard.js").Judged} Judged */
