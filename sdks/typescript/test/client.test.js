import assert from "node:assert/strict";
import { execFile, spawn, spawnSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { request as forward } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";
import {
  Client,
  Conflict,
  InvalidRequest,
  NotFound,
  TurnFailed,
  Unauthorized,
  Unavailable,
  verifySignature,
} from "everturn";
import { collect, dev, environment, PATIENCE, serve, stop, until } from "./support.js";

const { folder, connection } = await dev();
const client = new Client(connection);

/** Returns a client whose requests pass through a proxy, in which `relay` passes each answer on or does not. */
async function through(t, relay, options) {
  const url = await serve(t, (request, response) => {
    const { method, headers } = request;
    request.pipe(
      forward(new URL(request.url, connection.url), { method, headers }, (answer) => relay(request, answer, response)),
    );
  });
  return new Client({ ...connection, url, ...options });
}

test("a user uploads, reads and follows a conversation that a person takes over", PATIENCE, async () => {
  const { token } = await client.issueToken("chat", { principal: { user: "ida" } });
  const [ida, data] = [new Client({ ...connection, token }), new TextEncoder().encode("Order 17")];
  const { id } = await ida.upload("taken", { name: "order.txt", mediaType: "text/plain", data });
  await ida.ask("taken", "See this.", { attachments: [{ upload: id }] });
  assert.deepEqual(
    (await collect(ida.conversations())).map(({ id }) => id),
    ["taken"],
  );
  const [asked, answered] = await collect(ida.messages("taken"));
  assert.deepEqual(await ida.messageFile("taken", asked.id, 0), data);
  const { items, position } = await ida.latestMessages("taken", { limit: 1 });
  assert.deepEqual(items, [answered]);

  assert.equal((await client.pause("taken")).paused, true);
  await client.reply("taken", "I will look.", { name: "Bob" });
  for await (const { type, data } of ida.follow("taken", { after: position })) {
    if (type !== "message") continue;
    assert.deepEqual([data.text, data.person], ["I will look.", { name: "Bob" }]);
    break;
  }

  await client.put("agents", "asking", { tools: ["ask_user"] });
  await client.handOff("taken", "asking");
  await client.resume("taken");
  const [question] = (await ida.ask("taken", 'call ask_user {"question": "Which?"}')).waiting_for;
  assert.equal(question.question, "Which?");
  assert.match((await ida.ask("taken", "The red one.", { answers: question.id })).text, /The red one/);
  await assert.rejects(ida.send("taken", "Blue.", { answers: question.id }), { code: "question_closed" });
});

test("context, memory and search are reached by name", PATIENCE, async () => {
  const [user, tenant] = ["b/o b", "acme"];
  const first = (items) => until(async () => (await collect(items()))[0]);
  const set = await client.setConversation("late", { timezone: "Europe/Paris", principal: { user, tenant } });
  assert.equal(set.timezone, "Europe/Paris");
  await client.ask("late", "My parcel is late");
  assert.equal((await first(() => client.search("parcels", { user, since: new Date(0) }))).conversation, "late");
  assert.deepEqual(await collect(client.conversations({ user, until: new Date(0) })), []);

  await client.request("PUT", "/folders/shop", { body: {} });
  assert.equal((await client.folderIndex("shop")).files, 0);
  assert.deepEqual(await client.skills("shop"), { skills: [], problems: [] });

  await client.writeMemory(user, "Lives in Lyon.", { tenant });
  await client.editMemory(user, "Lyon", "Nice", { tenant });
  assert.equal((await client.memory(user, { tenant })).files[0].lines[0].text, "Lives in Nice.");
  await client.deleteMemory(user, { tenant });
  assert.deepEqual((await client.memory(user, { tenant })).files, []);
});

test("a message gets its reply, in a conversation with any id", PATIENCE, async () => {
  const id = "a/b ?#é";
  const attachments = [{ name: "a.txt", mediaType: "text/plain", data: new TextEncoder().encode("é") }];
  const turn = await client.ask(id, "Hello 😀", { principal: { user: "ann" }, attachments });
  assert.match(turn.text, /Hello 😀/);
  assert.equal((await client.turn(id, turn.id)).text, turn.text);
  assert.equal((await client.conversation(id)).principal.user, "ann");
  assert.deepEqual(
    (await collect(client.conversations({ user: "ann" }))).map((it) => it.id),
    [id],
  );
  await assert.rejects(client.turn(id, ".."), /cannot be used as an id/);
});

test("a list goes on over its pages", PATIENCE, async () => {
  const ids = [];
  for (const text of "abc") ids.unshift((await client.send("pages", text, { policy: "context" })).id);
  const turns = await collect(client.items("/conversations/pages/turns", { query: { limit: 1 } }));
  assert.deepEqual(
    turns.map((turn) => turn.id),
    ids,
  );
});

test("a stream that is cut again and again loses and repeats nothing", PATIENCE, async (t) => {
  const { id } = await client.send("cut", "Hello", { policy: "external" });
  const resumed = [];
  const cutting = await through(t, (request, answer, response) => {
    resumed.push(request.headers["last-event-id"]);
    response.writeHead(answer.statusCode, answer.headers);
    answer.once("data", (data) => response.write(`${data}event: text\ndata: {"del`, () => response.destroy()));
    response.on("close", () => answer.destroy());
  });
  const [words, path] = [["é😀 ", "two\n\n", "three"], `/conversations/cut/turns/${id}`];
  const push = async (index) => {
    const at = Buffer.byteLength(words.slice(0, index).join(""));
    await client.request("POST", `${path}/deltas`, { body: { at, text: words[index] } });
  };
  await push(0);
  const deltas = [];
  let last;
  for await (last of cutting.stream("cut", id)) {
    if (last.type !== "text") continue;
    deltas.push(last.delta);
    if (deltas.length < words.length) await push(deltas.length);
    else await client.request("POST", `${path}/end`, { body: { text: words.join("") } });
  }
  assert.deepEqual(deltas, words);
  assert.deepEqual([last.type, last.text, last.turn.text], ["done", words.join(""), words.join("")]);
  assert(resumed.filter(Boolean).length >= 2);
});

test("a message whose answer is lost is stored once, and a token is not asked for twice", PATIENCE, async (t) => {
  let requests = 0;
  const losing = await through(t, (_request, answer, response) =>
    ++requests % 2 ? response.destroy() : answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
  );
  await losing.send("lost", "Hello", { policy: "context" });
  assert.equal((await collect(client.turns("lost"))).length, 1);
  await assert.rejects(losing.issueToken("work"), Unavailable);
  assert.equal(requests, 3);
});

test("errors have a class and the API's code", PATIENCE, async () => {
  const is = (type, code) => (error) => error instanceof type && error.code === code;
  await assert.rejects(client.conversation("none"), is(NotFound, "conversation_not_found"));
  await assert.rejects(collect(client.stream("none", "2")), NotFound);
  await assert.rejects(client.send("errors", ""), is(InvalidRequest, "invalid_request"));
  await assert.rejects(
    new Client({ ...connection, token: "wrong" }).send("errors", "a"),
    is(Unauthorized, "unauthorized"),
  );
  const { id } = await client.send("errors", "a", { idempotencyKey: "one", policy: "external" });
  await assert.rejects(client.send("errors", "b", { idempotencyKey: "one" }), is(Conflict, "idempotency_conflict"));
  await assert.rejects(client.wait("errors", id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });

  await client.cancel("errors", id);
  await client.request("POST", "/conversations/errors/pause");
  const asking = client.ask("errors", "c").catch((error) => error);
  const open = await until(async () => (await collect(client.turns("errors"))).find((turn) => turn.id !== id));
  await client.cancel("errors", open.id);
  assert(is(TurnFailed, "cancelled")(await asking));
});

test("an approved call's signature is verified, and refused once anything differs", PATIENCE, async (t) => {
  let call;
  const url = await serve(t, async (request, response) => {
    call = { signature: request.headers["everturn-signature"], body: await text(request) };
    response.end("ok");
  });
  const audience = `${url}/refund`;
  await client.put("tools", "refund", { kind: "http", url: audience, approval: true });
  await client.put("agents", "signed", { tools: ["refund"] });
  const asking = client.ask("signed", 'call refund {"order": "é"}', { agent: "signed", principal: { user: "bo" } });
  const approval = await until(async () => (await collect(client.approvals({ conversation: "signed" })))[0]);
  await client.approve(approval.id);
  await asking;
  assert.deepEqual(
    (await collect(client.calls("signed"))).map(({ result }) => result),
    ["ok"],
  );

  const { signature, body } = call;
  const claims = await verifySignature(signature, Buffer.from(body), audience, connection);
  assert.deepEqual([claims.tool, claims.principal.user], ["refund", "bo"]);
  const [header, , proof] = signature.split(".");
  const changed = [header, Buffer.from(JSON.stringify({ ...claims, tool: "other" })).toString("base64url"), proof].join(
    ".",
  );
  const refused = (message, ...args) => assert.rejects(verifySignature(...args), { name: "InvalidSignature", message });
  await refused(/another body/, signature, `${body} `, audience, connection);
  await refused(/is for http/, signature, body, `${url}/other`, connection);
  await refused(/is wrong/, changed, body, audience, connection);
  await refused(/not a JWT/, "nonsense", body, audience, connection);
  await refused(/no Everturn-Signature/, undefined, body, audience, connection);
  await new Client({ ...connection, project: "other" }).request("PUT", "", { body: {} });
  await refused(/not one of the project's/, signature, body, audience, { ...connection, project: "other" });
  t.mock.method(Date, "now", () => claims.exp * 1000);
  await refused(/expired/, signature, body, audience, connection);
});

test("a client finds everturn dev by itself, and sends its token nowhere else", PATIENCE, async (t) => {
  const script = `import { Client } from "everturn"; console.log((await new Client().send("found", "Hello")).id)`;
  const run = (settings) =>
    promisify(execFile)(process.execPath, ["--input-type=module", "-e", script], {
      cwd: import.meta.dirname,
      env: environment({ XDG_DATA_HOME: folder, ...settings }),
    });
  const { stdout } = await run({});
  assert.equal((await client.turn("found", stdout.trim())).id, stdout.trim());
  const elsewhere = await serve(t, (_request, response) => response.end("{}"));
  await assert.rejects(run({ EVERTURN_URL: elsewhere }), /there is no token/);
});

test("a page in Chromium streams a reply with a chat token", PATIENCE, async (t) => {
  const { token } = await client.issueToken("chat", { conversation: "page" });
  const page = `<meta charset="utf-8"><script type="module">
    let report;
    try {
      const { Client } = await import("/browser.js");
      const client = new Client(${JSON.stringify({ url: connection.url, token })});
      const { id } = await client.send("page", "Hello from é");
      for await (const event of client.stream("page", id)) report = { id, text: event.text };
      report.refusal = await client.send("other", "Hello").catch((error) => error.name);
    } catch (error) {
      report = { error: String(error) };
    }
    fetch("/report", { method: "POST", body: JSON.stringify(report) });
  </script>`;
  let report;
  const url = await serve(t, async (request, response) => {
    if (request.url === "/report") report = JSON.parse(await text(request));
    const isModule = /^\/\w+\.js$/.test(request.url);
    response.setHeader("Content-Type", isModule ? "text/javascript" : "text/html");
    response.end(
      isModule ? await readFile(`${import.meta.dirname}/../src${request.url}`) : request.url === "/" ? page : "",
    );
  });
  const program = ["chromium", "chrome"].find((name) => !spawnSync(name, ["--version"]).error);
  assert(program, "Chromium is not on the PATH: run scripts/test.sh --setup");
  const flags = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
  ];
  // No name resolves, so the browser reaches nothing but loopback.
  flags.push("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
  const browser = spawn(program, [...flags, `--user-data-dir=${folder}/browser`, "--remote-debugging-port=0", url], {
    stdio: ["ignore", "ignore", "pipe"],
  });
  // Its helpers share this pipe, and may write to its folder until they have closed it.
  browser.stderr.resume();
  t.after(() => stop(browser));

  await until(() => report);
  assert.equal(report.error, undefined);
  assert.match(report.text, /Hello from é/);
  assert.equal(report.text, (await client.turn("page", report.id)).text);
  assert.equal(report.refusal, "Unauthorized");
});
