// This file is only compiled. It uses the published declarations as a strict program does, without Node's types.

import { ApiError, App, Client, type StepContext, type Turn, type TurnInfo, Verdict } from "everturn";
import { Client as BrowserClient } from "everturn/client";

declare const schema: {
  "~standard": {
    version: 1;
    vendor: string;
    validate: (value: unknown) => { value: { cents: number }; issues?: undefined } | { issues: { message: string }[] };
    jsonSchema: { input: (options: { target: string }) => Record<string, unknown> };
  };
};

const app = new App({ slots: 4 });
app.tool("refund", { parameters: schema, approval: ({ cents }) => cents > 5000 }, ({ cents }) => cents.toFixed());
// @ts-expect-error The schema has no such argument.
app.tool("refund", { parameters: schema }, ({ order }) => order);
app.tool<{ order: string }>("find", { parameters: { type: "object" } }, ({ order }, context: StepContext) => [
  order.trim(),
  context.signal.aborted,
]);

const create = async (name: string) => ({ name, at: new Date() });
app.agent("onboarding", async (turn: Turn) => {
  const account: { name: string; at: string } = await turn.step("create", create, turn.text);
  // @ts-expect-error A date comes back as a string.
  account.at.getTime();
  // @ts-expect-error The function takes a string.
  await turn.step({ name: "create", repeatable: true }, create, 17);
  const { cents } = await turn.waitFor<{ cents: number }>("paid", { timeoutSeconds: 60 });
  return `${account.name} paid ${cents}.`;
});
app.guard("limit", (judged) => (judged.on === "call" ? Verdict.rewrite(judged.arguments) : Verdict.block(judged.text)));
// @ts-expect-error A guard must give a verdict.
app.guard("silent", () => true);
app.agent("desk", { handoffs: ["caller"], guards: [{ tool: "limit", on: "call" }] }, async (turn) => {
  const { seats } = await turn.askUser<{ seats: number }>("How many?", { schema: { type: "object" } });
  return (await turn.askUser("Sure?")).trim() ? seats : turn.handOff("caller");
});
app.agent("caller", { tools: ["refund"] }, (turn) => turn.call("refund", { cents: 1 }));

export async function read(): Promise<TurnInfo | string> {
  try {
    for await (const event of new BrowserClient().stream("c", "2")) {
      if (event.type === "text") event.delta.trim();
      // @ts-expect-error Only a text event has a delta.
      event.delta;
    }
    return await new Client().ask("c", "Hello", { principal: { user: "ann" } });
  } catch (error) {
    return error instanceof ApiError ? error.code : "";
  }
}
