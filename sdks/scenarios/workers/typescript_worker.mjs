// This is the scenarios' worker for the TypeScript SDK. The README says what it must do.

import { appendFileSync, existsSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { App, currentStep, Reply, StepFailed, Uncertain, Verdict } from "../../typescript/src/index.js";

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
  for (let done = 0; does === "report" && done <= 100; done++)
    currentStep().progress(`${done} rows ${"é".repeat(300)}`, { fraction: done / 100 });
  if (does === "hold" || does === "report") await hold(name);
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

const textOf = async (file) => new TextDecoder().decode(await file.read());

const views = {
  history: (turn) => turn.history.map(({ reply, status, items = [] }) => ({ reply, status, items })),
  speakers: (turn) =>
    turn.history.map(({ text, agent, person, calls = [] }) => [text, agent, person, calls.map(({ name }) => name)]),
  handoff: ({ handoff }) => handoff && [handoff.agent, handoff.reply, handoff.calls.at(-1).arguments],
  files: (turn) => Promise.all(turn.files.map(async (file) => [file.name, await textOf(file)])),
  sources,
};

const performers = {
  step: (turn, { step: name, repeatable, approval, ...rest }) =>
    turn.step({ name, repeatable, approval }, act, { name, does: rest.does, cents: rest[variant] ?? 0 }),
  sleep: (turn, order) => turn.sleep(order.sleep),
  wait_for: (turn, order) => turn.waitFor(order.wait_for, { timeoutSeconds: order.timeout }),
  call: (turn, order) => turn.call(order.call, order.arguments),
  ask: (turn, order) => turn.ask(order.ask, order.task),
  ask_user: (turn, { ask_user: question, ...options }) => turn.askUser(question, options),
  take: async (turn) =>
    Promise.all((await turn.takeMessages()).map(({ text, files }) => Promise.all([text, ...files.map(textOf)]))),
  async think(turn, order) {
    const given = [];
    const onMessage = ({ text }) => given.push(text);
    return [await turn.runModel(turn.key(order.think), () => given, undefined, { onMessage }), given];
  },
  choose: (turn, { choose: name, editable }) =>
    turn.runTool(turn.key(name), "act", { name }, (step) => act(step.editedArguments ?? { name }), { editable }),
  hand_off: (turn, order) => turn.handOff(order.hand_off, "It is yours."),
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
app.tool("look", { description: "Records an effect.", parameters, repeatable: true, readOnly: true }, act);
const approvalWhen = { properties: { cents: { minimum: 100 } }, required: ["cents"] };
app.tool("export", { parameters, background: true, showResult: true, approvalWhen }, act);
app.guard("screen", ({ on, text, arguments: args }) => {
  const judged = on === "call" ? JSON.stringify(args) : text;
  if (judged.includes(`${on}-block`)) return Verdict.block("It is rude.", { text: "Not here." });
  if (judged.includes(`${on}-ask`)) return Verdict.ask("It is odd.");
  if (judged.includes(`${on}-throw`)) throw new Error("The guard is broken.");
  if (!judged.includes(`${on}-secret`)) return Verdict.allow();
  const hidden = judged.replaceAll(`${on}-secret`, "hidden");
  return Verdict.rewrite(on === "call" ? JSON.parse(hidden) : hidden);
});
async function script(turn) {
  record("script");
  const orders = JSON.parse(turn.text);
  const results = await follow(turn, orders);
  return new Reply("", turn.agent === "guarded" && "say" in orders.at(-1) ? undefined : results);
}
const guards = [
  { tool: "screen", on: "message" },
  { tool: "screen", on: "call", tools: ["act"] },
  { tool: "screen", on: "reply" },
];
app.agent("script", { tools: ["act"], handoffs: ["declared"] }, script);
app.agent("guarded", { tools: ["act"], guards }, script);
app.agent("clerk", { handoffs: ["declared"] }, async (turn) => {
  await turn.say(JSON.stringify([turn.text, views.handoff(turn)]));
  await turn.waitFor("go");
  await turn.handOff("declared");
});
app.agent("scholar", { knowledge: ["shop"], skills: ["shop"], memory: true }, script);
await app.run();
