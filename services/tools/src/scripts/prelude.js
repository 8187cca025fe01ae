// Runs before a script. It takes away whatever would differ between two runs, and gives the engine
// the two functions that drive one.
((host, now, seed) => {
  const native = { parse: JSON.parse, stringify: JSON.stringify };

  // JSON must pass through a script unchanged, but JavaScript rounds and respells numbers, and sorts keys
  // such as "2024". The host marks those in the text, and they are restored here.
  const mark = `#${seed}#`;
  const isMarked = (value) => typeof value === "string" && value.startsWith(mark);
  const unmarked = (value) => (isMarked(value) ? value.slice(mark.length) : value);
  /** For each object or array, how its marked numbers were spelled, by key. */
  const spellings = new WeakMap();

  function inOrder(object, keys) {
    const order = new Set(keys);
    const ownKeys = (target) => [
      ...[...order].filter((key) => Object.hasOwn(target, key)),
      ...Reflect.ownKeys(target).filter((key) => !order.has(key)),
    ];
    return new Proxy(object, { ownKeys });
  }

  function restore(value) {
    if (isMarked(value)) {
      const digits = unmarked(value);
      return /^-?\d+$/.test(digits) && !Number.isSafeInteger(Number(digits)) ? BigInt(digits) : Number(digits);
    }
    if (typeof value !== "object" || value === null) return value;
    let [restored, spelled] = [value, undefined];
    const keys = Object.keys(value);
    for (const key of keys) {
      const member = value[key];
      if (isMarked(member)) spelled = (spelled ?? new Map()).set(unmarked(key), unmarked(member));
      value[key] = restore(member);
    }
    if (keys.some(isMarked)) {
      restored = inOrder(Object.fromEntries(keys.map((key) => [unmarked(key), value[key]])), keys.map(unmarked));
    }
    if (spelled) spellings.set(restored, spelled);
    return restored;
  }

  let hasMetMarks = false;
  function parse(json) {
    const marked = host.marked(json, mark);
    if (!marked) return native.parse(json);
    hasMetMarks = true;
    return restore(native.parse(marked));
  }

  function markNumber(key, value) {
    if (typeof value === "bigint") return mark + value;
    const digits = typeof value === "number" && spellings.get(this)?.get(key);
    return digits && Object.is(Number(digits), value) ? mark + digits : value;
  }

  const markedNumbers = new RegExp(`"${mark}([^"]*)"`, "g");
  const exactly = (value, space) => native.stringify(value, markNumber, space)?.replace(markedNumbers, "$1");
  function stringify(value, replacer, space) {
    if (replacer) return native.stringify(value, replacer, space);
    if (hasMetMarks) return exactly(value, space);
    try {
      return native.stringify(value, undefined, space);
    } catch {
      // The faster way cannot write a BigInt.
      return exactly(value, space);
    }
  }
  JSON.stringify = stringify;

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
