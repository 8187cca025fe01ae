// This is the scenarios' worker for the TypeScript SDK. The README says what it must do.

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { App, currentStep, Reply, StepFailed, Uncertain } from "../../typescript/src/index.js";

const { SCENARIO_FOLDER: folder, SCENARIO_VARIANT: variant, SCENARIO_SLOTS: slots } = process.env;

function record(name) {
  const step = currentStep();
  const more = step && { key: step.idempotencyKey, approved: step.approved, user: step.principal?.user ?? null };
  appendFileSync(`${folder}/effects`, `${JSON.stringify({ name, pid: process.pid, ...more })}\n`);
}

const isOpen = (name) => existsSync(`${folder}/open-${name}`);

async function hold(name) {
  while (!isOpen(name)) await setTimeout(50);
}

async function act({ name, does }) {
  record(name);
  if (does === "fail") throw new RangeError(`no ${name}`);
  if (does === "unknown") throw new Uncertain(`maybe ${name}`);
  if (does === "hold") await hold(name);
  while (does === "block" && !isOpen(name)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
  if (does === "watch") {
    while (!currentStep().signal.aborted) await setTimeout(50);
    record(`${name} stopped`);
  }
  if (does === "data") return { name, list: [1, 2.5, null, "é😀"] };
  if (does === "opaque") return new Map([[1, 2]]);
  if (does === "huge") return "x".repeat(3 << 20);
  return `did ${name}`;
}

async function* words(name) {
  record(name);
  yield `é😀 ${variant} begins, `;
  await hold(name);
  yield "and ends.";
}

const sources = (turn) => [
  turn.instructions ?? null,
  turn.timezone ?? null,
  turn.memory,
  turn.skills.map(({ name }) => name),
];

async function quote(name, known) {
  await act({ name, does: "hold" });
  return known;
}

const views = {
  history: (turn) => turn.history.map(({ reply, status, items = [] }) => ({ reply, status, items })),
  files: (turn) =>
    Promise.all(turn.files.map(async (file) => [file.name, new TextDecoder().decode(await file.read())])),
  sources,
};

const performers = {
  step: (turn, { step: name, repeatable, approval, ...rest }) =>
    turn.step({ name, repeatable, approval }, act, { name, does: rest.does, cents: rest[variant] ?? 0 }),
  sleep: (turn, order) => turn.sleep(order.sleep),
  wait_for: (turn, order) => turn.waitFor(order.wait_for, { timeoutSeconds: order.timeout }),
  call: (turn, order) => turn.call(order.call, order.arguments),
  ask: (turn, order) => turn.ask(order.ask, order.task),
  say: (turn, order) => turn.say(order.say),
  stream: (turn, order) => turn.stream(order.stream, words, order.stream),
  async parallel(turn, order) {
    const arrange = (items) => (variant === "second" ? items.toReversed() : items);
    return arrange(await Promise.all(arrange(order.parallel).map((branch) => follow(turn, branch))));
  },
  async stubborn(turn, order) {
    for (let tries = 0; tries < 3; tries++) {
      try {
        return await follow(turn, order.stubborn);
      } catch {
        // Swallowing is what this order is for.
      }
    }
  },
  save: (turn, order) => turn.saveHistory("scenario", order.save, { replaces: order.replaces }),
  show: (turn, order) => views[order.show](turn),
  quote: (turn, { quote: name }) => turn.step({ name, repeatable: true }, quote, name, sources(turn)),
  cite: async (turn, order) => (await turn.search(order.cite, { only: "documents" }))[0].path,
  remember: (turn, order) => turn.remember(order.remember),
  read_skill: (turn, order) => turn.readSkill(order.read_skill),
  raise: (_turn, order) => Promise.reject(new RangeError(order.raise)),
};

async function follow(turn, orders) {
  const results = [];
  for (const order of orders) {
    try {
      results.push(await performers[Object.keys(order)[0]](turn, order));
    } catch (error) {
      if (error instanceof StepFailed) results.push({ failed: error.code, message: error.message });
      else if (error instanceof Uncertain) results.push({ uncertain: error.code, message: error.message });
      else throw error;
    }
  }
  return results;
}

const app = new App({ slots: Number(slots) });
const properties = { name: { type: "string" }, does: { type: "string" }, cents: { type: "integer" } };
const parameters = { type: "object", properties, required: ["name"] };
app.tool("act", { description: "Records an effect.", parameters, approval: ({ cents }) => cents > 5000 }, act);
app.tool("look", { description: "Records an effect.", parameters, repeatable: true }, act);
async function script(turn) {
  record("script");
  return new Reply("", await follow(turn, JSON.parse(turn.text)));
}
app.agent("script", { tools: ["act"] }, script);
app.agent("scholar", { knowledge: ["shop"], skills: ["shop"], memory: true }, script);
await app.run();
