import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";

export const PATIENCE = { timeout: 90_000 };

/** Returns the condition's first true value. */
export async function until(condition) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const value = await condition();
    if (value) return value;
    assert(Date.now() < deadline, `gave up waiting for ${condition}`);
    await setTimeout(50);
  }
}

export async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Returns this process's environment, without the settings that would point at another installation. */
export function environment(settings) {
  const isKept = ([name]) => !name.startsWith("EVERTURN_") || name === "EVERTURN_NATS_SERVER";
  return { ...Object.fromEntries(Object.entries(process.env).filter(isKept)), ...settings };
}

export async function stop(child) {
  if (child.kill()) await once(child, "close");
}

/** Runs `everturn dev` until the file's tests have ended. */
export async function dev() {
  const folder = mkdtempSync(`${tmpdir()}/everturn-`);
  const options = ["--data-dir", folder, "--listen", "127.0.0.1:0", "--cors-origins", "*"];
  const env = environment({ XDG_DATA_HOME: folder, RUST_LOG: "error" });
  const child = spawn(process.env.EVERTURN_BIN ?? "everturn", ["dev", ...options], {
    env,
    stdio: ["ignore", "ignore", "inherit"],
  });
  after(async () => {
    await stop(child);
    rmSync(folder, { recursive: true, maxRetries: 5 });
  });
  await until(() => existsSync(`${folder}/url`) || child.exitCode !== null);
  const read = (name) => readFileSync(`${folder}/${name}`, "utf8");
  await until(async () => (await fetch(new URL("/readyz", read("url")))).ok);
  return { folder, connection: { url: read("url"), token: read("token"), project: "default" } };
}

/** Serves HTTP on loopback until the test ends, and returns the URL. */
export async function serve(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
