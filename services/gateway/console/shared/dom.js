// Building the page. Text only ever becomes a text node.

/** `h("a.button", {href, onclick}, "Open")`. The attributes are optional; empty children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

const drawn = new WeakMap();

/** Shows a list, and draws only the items that have changed, so that focus, selection and typing survive. */
export function reconcile(parent, items, { key, version = JSON.stringify, draw }) {
  const before = drawn.get(parent) ?? new Map();
  const now = new Map();
  for (const item of items) {
    const [id, current] = [key(item), version(item)];
    const old = before.get(id);
    if (old && old.version === current) {
      now.set(id, old);
      continue;
    }
    const node = draw(item);
    if (old?.node.querySelector("details")?.open) node.querySelector("details")?.setAttribute("open", "");
    now.set(id, { version: current, node });
  }
  const kept = new Set([...now.values()].map(({ node }) => node));
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, now);
}

/** Ends early if the signal is aborted. */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    setTimeout(wake, milliseconds);
    signal?.addEventListener("abort", wake);
  });
}

/** `crypto.randomUUID` is missing on plain HTTP. */
export function randomId(bytes) {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");
}
