// These tests cover what is particular to JavaScript. The suite in sdks/scenarios covers the protocol.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { App, Client, currentStep, currentTurn, StepFailed } from "everturn";
import { buildOf } from "../src/worker/build.js";
import { collect, dev, environment, PATIENCE, until } from "./support.js";

const { folder, connection } = await dev();
const client = new Client(connection);
let names = 0;

/** Serves an app in this process until the test ends. */
async function start(t, app, kind, name) {
  t.mock.method(console, "error", () => {});
  const stopping = new AbortController();
  const serving = app.serve({ signal: stopping.signal });
  t.after(() => {
    stopping.abort();
    return serving;
  }, PATIENCE);
  await Promise.race([serving, until(() => client.get(kind, name).catch(() => false))]);
}

/** Serves a function as an agent, and returns its name, which is also a new conversation's. */
async function agent(t, fn) {
  const [app, name] = [new App(connection), `agent${++names}`];
  app.agent(name, fn);
  await start(t, app, "agents", name);
  return name;
}

async function answer(t, fn) {
  const name = await agent(t, fn);
  return client.ask(name, "Hello", { agent: name });
}

/** Returns what a turn has parked for. Before that, it may have waited for a worker. */
const waiting = (conversation, id) =>
  until(async () => (await client.turn(conversation, id)).waiting_for?.find(({ kind }) => kind !== "worker"));

test("a Standard Schema gives a tool's schema, and checks and transforms its arguments", PATIENCE, async (t) => {
  const jsonSchema = { type: "object", properties: { euros: { type: "number" } } };
  const validate = async ({ euros }) =>
    euros > 0
      ? { value: { cents: euros * 100 } }
      : { issues: [{ message: "must be positive", path: [{ key: "euros" }] }] };
  const parameters = { "~standard": { validate, jsonSchema: { input: () => jsonSchema } } };
  const approval = ({ cents }) => {
    if (cents === 1300) throw new Error("the rule is broken");
    return cents > 5000;
  };
  const [app, paid] = [new App(connection), []];
  app.tool("pay", { parameters, approval }, ({ cents }) => paid.push(cents));
  await start(t, app, "tools", "pay");
  assert.deepEqual((await client.get("tools", "pay")).parameters, jsonSchema);
  await client.put("agents", "payer", { tools: ["pay"] });
  const pay = async (euros) => (await client.ask("payer", `call pay {"euros": ${euros}}`, { agent: "payer" })).text;

  assert.match(await pay(2), /answered/);
  assert.match(await pay(-1), /euros: must be positive/);
  assert.match(await pay(13), /the rule is broken/);
  assert.match(await pay("9007199254740993"), /too large/);
  assert.deepEqual(paid, [200]);
});

test("mistakes in an app are refused with their cause", PATIENCE, async () => {
  const app = new App({ ...connection, token: "wrong" });
  assert.throws(() => app.tool("a", { aproval: true }, () => {}), /no option aproval/);
  assert.throws(() => app.tool("a", { parameters: { "~standard": {} } }, () => {}), /cannot give a JSON Schema/);
  assert.throws(() => app.agent("a", {}), /needs a function/);
  await assert.rejects(app.serve(), /no agents and no tools/);
  app.agent("a", () => {});
  assert.throws(() => app.agent("a", () => {}), /already has the agent a/);
  await assert.rejects(app.serve(), { code: "unauthorized" });
});

test("a step with a mistaken option or a repeated key does not run", PATIENCE, async (t) => {
  let runs = 0;
  const pay = () => ++runs;
  const { output } = await answer(t, async (turn) => {
    await turn.runTool("one", "pay", {}, pay);
    assert.throws(() => turn.runTool("one", "pay", {}, pay), /Two steps of this turn have the key one/);
    assert.throws(() => turn.step({ name: "pay", aproval: true }, pay), /no option aproval/);
    assert.throws(() => turn.step({ name: "pay", approval: () => true }, pay), /boolean as its approval/);
    return runs;
  });
  assert.equal(output, 1);
});

test("a step returns its result as stored, and refuses what JSON would silently lose", PATIENCE, async (t) => {
  const circle = {};
  circle.self = circle;
  const deep = JSON.parse("[".repeat(200) + "]".repeat(200));
  const { output } = await answer(t, async (turn) => {
    const stored = await turn.step("plain", () => ({ at: new Date(0), half: "😀".slice(0, 1), gone: undefined }));
    const codes = [];
    for (const [key, value] of [new Set([1]), { a: NaN }, 1n, circle, deep, () => {}, new Response()].entries()) {
      codes.push(await turn.step(`lossy${key}`, () => value).catch((error) => `${error.name} ${error.code}`));
    }
    const refusal = await turn.step("given", assert.fail, new Map()).catch((error) => error.code);
    return { stored, type: typeof stored.at, codes: [...new Set(codes)], refusal };
  });
  assert.deepEqual(output, {
    stored: { at: "1970-01-01T00:00:00.000Z", half: "\ufffd" },
    type: "string",
    codes: ["Uncertain result_not_stored"],
    refusal: "arguments_not_stored",
  });
  await assert.rejects(
    answer(t, () => new Map()),
    { code: "reply_not_stored" },
  );
});

test("a step that fails before it is awaited, or is never awaited, does no harm", PATIENCE, async (t) => {
  class Declined extends Error {}
  const name = await agent(t, async (turn) => {
    const failing = turn.step("failing", () => Promise.reject(new Declined("no funds")));
    await turn.sleep(0.05);
    const error = await failing.catch((error) => error);
    turn.step("forgotten", () => setTimeout(100, "late"));
    return [error instanceof StepFailed, error.code, error.message];
  });
  assert.deepEqual((await client.ask(name, "Hello", { agent: name })).output, [true, "Declined", "no funds"]);
  assert.deepEqual(
    (await collect(client.calls(name))).map(({ status }) => status),
    ["failed", "succeeded"],
  );
});

test("keys keep nested steps, and many that start in any order, apart in a replay", PATIENCE, async (t) => {
  const [runs, items] = [[], Array.from({ length: 150 }, (_, index) => index)];
  let replays = 0;
  const name = await agent(t, async (turn) => {
    const order = replays++ ? items.toReversed() : items;
    await Promise.all(order.map((item) => turn.step({ name: "item", key: item }, (item) => runs.push(item), item)));
    const outer = await turn.step("part", () => currentTurn().step("part", () => currentStep().conversation));
    await turn.step("part", () => runs.push("second"));
    return [outer, await turn.waitFor("go")];
  });
  const { id } = await client.send(name, "Hello", { agent: name });
  await waiting(name, id);
  await client.signal(name, "go", { n: 1 });
  assert.deepEqual((await client.wait(name, id)).output, [name, { n: 1 }]);
  assert.deepEqual([replays, runs], [2, [...items, "second"]]);
});

test("a parked turn's signal aborts, and none of its code runs on", PATIENCE, async (t) => {
  const seen = [];
  const name = await agent(t, async (turn) => {
    turn.signal.addEventListener("abort", () => seen.push("aborted"));
    await turn.sleep(3600).finally(() => seen.push("settled"));
  });
  const { id } = await client.send(name, "Hello", { agent: name });
  await until(() => seen.length);
  assert.equal((await waiting(name, id)).kind, "sleep");
  assert.deepEqual(seen, ["aborted"]);
});

test("a dangerous step that is aborted half way is uncertain", PATIENCE, async (t) => {
  let isRunning = false;
  const pay = () => {
    isRunning = true;
    return setTimeout(60_000, "paid", { signal: currentStep().signal });
  };
  const name = await agent(t, (turn) => turn.step("pay", pay));
  const { id } = await client.send(name, "Hello", { agent: name });
  await until(() => isRunning);
  await client.cancel(name, id);
  const call = await until(async () => (await collect(client.calls(name))).find(({ status }) => status !== "running"));
  assert.deepEqual([call.status, call.error.code], ["uncertain", "AbortError"]);
  assert.equal((await client.resolve(name, call.id, { happened: true, result: "paid" })).status, "succeeded");
});

test("a model step streams whole characters, and records its usage", PATIENCE, async (t) => {
  let seen = "";
  const name = await agent(t, async (turn) => {
    const key = turn.key("model");
    const call = await turn.runModel(key, async (step) => {
      step.write("a\ud83d");
      await until(() => seen === "a");
      step.write("\ude00");
      await until(() => seen === "a😀");
      Object.assign(step, { usage: { input_tokens: 3, output_tokens: 2 }, model: "openai/test" });
      return { id: "call_1", args: { city: "Oslo" } };
    });
    await turn.runTool(`${key}/${call.id}`, "weather", call.args, () => "Rain");
  });
  const { id } = await client.send(name, "Hello", { agent: name });
  for await (const event of client.stream(name, id)) seen = event.text;
  const { status, text, usage } = await client.turn(name, id);
  assert.deepEqual([status, text, usage.input_tokens], ["succeeded", "a😀", 3]);
  const [call] = await collect(client.calls(name));
  assert.deepEqual([call.tool, call.arguments, call.result], ["weather", { city: "Oslo" }, "Rain"]);
});

test("the default build changes with a file that the main script imports", (t) => {
  const main = process.argv[1];
  t.after(() => process.argv.splice(1, 1, main));
  process.argv[1] = `${folder}/main.js`;
  writeFileSync(`${folder}/main.js`, 'import "./helper.js";');
  const builds = ["1", "1", "2"].map((source) => {
    writeFileSync(`${folder}/helper.ts`, `import "./main.js"; ${source}`);
    return buildOf([]);
  });
  assert.deepEqual([builds[0] === builds[1], builds[1] === builds[2]], [true, false]);
});

test("the guide's first worker and client run as they are written", PATIENCE, async (t) => {
  const guide = readFileSync(new URL("../../../docs/guides/typescript.md", import.meta.url), "utf8");
  mkdirSync(`${folder}/guide/node_modules`, { recursive: true });
  symlinkSync(`${import.meta.dirname}/..`, `${folder}/guide/node_modules/everturn`);
  const run = (file) => {
    writeFileSync(`${folder}/guide/${file}`, guide.match(new RegExp(`\`\`\`js\n// ${file}\n(.*?)\`\`\``, "s"))[1]);
    const env = environment({ XDG_DATA_HOME: folder });
    const child = spawn(process.execPath, [file], {
      cwd: `${folder}/guide`,
      env,
      stdio: ["ignore", "pipe", "inherit"],
    });
    t.after(() => child.kill("SIGKILL"));
    return child;
  };
  run("worker.mjs");
  await until(() => client.get("agents", "onboarding").catch(() => false));
  const printed = (await collect(run("chat.mjs").stdout)).join("");
  assert(printed.includes("Ann") && guide.includes(`$ node chat.mjs\n${printed}\`\`\``), printed);
});
