// Runs before a script. It takes away whatever would differ between two runs, and gives the engine
// the two functions that drive one.
((host, now, seed) => {
  const { parse, stringify } = JSON;

  const RealDate = Date;
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    construct: (_, given, target) => Reflect.construct(RealDate, given.length ? given : [now], target),
    apply: () => new RealDate(now).toString(),
  });
  RealDate.now = () => now;

  // SplitMix64.
  let state = BigInt(`0x${seed}`);
  const wrapped = (value) => BigInt.asUintN(64, value);
  Math.random = () => {
    state = wrapped(state + 0x9e3779b97f4a7c15n);
    let mixed = wrapped((state ^ (state >> 30n)) * 0xbf58476d1ce4e5b9n);
    mixed = wrapped((mixed ^ (mixed >> 27n)) * 0x94d049bb133111ebn);
    return Number((mixed ^ (mixed >> 31n)) >> 11n) / 2 ** 53;
  };

  const text = (value) => (typeof value === "string" ? value.toWellFormed() : (stringify(value) ?? String(value)));
  const lines = [];
  const log = (...values) => void lines.push(values.map(text).join(" "));
  globalThis.console = { log, info: log, warn: log, error: log, debug: log };

  const waiting = [];
  const call = (name, args = {}) =>
    new Promise((resolve, reject) => {
      // Made here, so that its stack has the caller's line.
      const error = new Error();
      waiting[host.call(name, stringify(args) ?? "null")] = { name, resolve, reject, error };
    });
  const isName = (name) => typeof name === "string" && name !== "then" && name !== "toJSON";
  const tools = new Proxy({}, { get: (_, name) => (isName(name) ? (args) => call(name, args) : undefined) });

  const fail = (error) => {
    const isError = error instanceof Error;
    host.fail(text(isError ? String(error) : error), isError ? text(error.stack) : "");
  };

  return {
    start(script, args) {
      Promise.resolve(script(parse(args), tools))
        .then((value) => host.finish(value === undefined ? lines.join("\n") : text(value)))
        .catch(fail);
    },
    deliver(index, answer, code) {
      const { name, resolve, reject, error } = waiting[index];
      if (code !== undefined) {
        return reject(Object.assign(error, { name: "ToolError", message: `${name}: ${answer}`, code }));
      }
      try {
        resolve(parse(answer));
      } catch (failure) {
        if (!(failure instanceof SyntaxError)) throw failure;
        resolve(answer);
      }
    },
  };
});
