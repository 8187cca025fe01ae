// Signing in, the frame around every page, and moving between pages.

import { call, list } from "./api.js";
import { fill, h, sleep } from "./shared/dom.js";
import { capitalised } from "./format.js";
import { icon } from "./shared/icons.js";
import { audit } from "./pages/audit.js";
import { conversations } from "./pages/conversations.js";
import { resourcePages } from "./pages/definitions.js";
import { fleet } from "./pages/fleet.js";
import { folders } from "./pages/folders.js";
import { countWaiting, inbox } from "./pages/inbox.js";
import { limits } from "./pages/limits.js";
import { memory } from "./pages/memory.js";
import { signIn } from "./pages/sign-in.js";
import { streams } from "./pages/streams.js";
import { usage } from "./pages/usage.js";
import { encode, href, route } from "./routes.js";
import { borrowToken, keepToken, may, session, signOut } from "./session.js";
import { tokenFromProvider } from "./sign-on.js";
import { button, empty, notice, sentence } from "./widgets.js";

/** Each takes a signal and returns its node. One with `moved()` follows the address by itself. */
const PAGES = { conversations, inbox, memory, folders, streams, usage, limits, audit, fleet };
const THEME = "everturn.theme";
const COUNT_MILLISECONDS = 10_000;
const app = document.getElementById("app");

/** Aborted when the frame goes. */
let framed = new AbortController();

function reframe(content) {
  framed.abort();
  framed = new AbortController();
  fill(app, content(framed.signal));
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = other === system ? "" : other;
  localStorage.setItem(THEME, document.documentElement.dataset.theme);
}

function projectChooser(project) {
  const onchange = () => (location.hash = `#/${encode(select.value, route().page)}`);
  const option = (name) => h("option", { selected: name === project }, name);
  const disabled = !may("root") && session.projects.length < 2;
  const names = session.projects.length ? session.projects : [project];
  const select = h("select", { "aria-label": "Project", onchange, disabled }, names.map(option));
  const offer = ({ items }) =>
    fill(select, [...new Set(["default", project, ...items.map(({ name }) => name)])].map(option));
  // Without the list, the address still reaches any project.
  if (may("root")) list("/v1/projects").then(offer, () => {});
  return select;
}

function waitingCount(signal) {
  const node = h("span.count");
  addEventListener("waiting", ({ detail }) => fill(node, detail > 99 ? "99+" : detail || null), { signal });
  (async () => {
    for (; !signal.aborted; await sleep(COUNT_MILLISECONDS, signal)) {
      if (!document.hidden && route().page !== "inbox") await countWaiting(signal);
    }
  })();
  return node;
}

function frame(signal) {
  const { project } = route();
  const pages = { ...PAGES, ...resourcePages(session.resources) };
  const main = h("main", { tabindex: -1 });
  const link = (name) =>
    h(
      "a",
      { href: href(name), "data-page": name },
      icon(name),
      h("span", capitalised(name)),
      name === "inbox" && waitingCount(signal),
    );
  const isOffered = (name) => !session.tenant || ["conversations", "inbox", "memory"].includes(name);
  const links = Object.keys(pages).filter(isOffered).map(link);
  let shown;
  function show() {
    const { project: wanted, page } = route();
    // A person may have another scope in each project.
    if (wanted !== project) return session.projects.length ? start() : reframe(frame);
    for (const link of links) link.ariaCurrent = link.dataset.page === page ? "page" : null;
    requestAnimationFrame(() =>
      links.find((link) => link.ariaCurrent)?.scrollIntoView({ block: "nearest", inline: "nearest" }),
    );
    document.title = `${capitalised(page)} · Everturn`;
    if (shown?.page === page && shown.node.moved) return shown.node.moved();
    shown?.left.abort();
    const left = new AbortController();
    const missing = () =>
      empty("search", "There is no such page", h("a", { href: href() }, "Go to the conversations"));
    const node = (Object.hasOwn(pages, page) ? pages[page] : missing)(AbortSignal.any([signal, left.signal]));
    shown = { page, node, left };
    fill(main, node);
  }
  addEventListener("hashchange", () => !location.hash.startsWith("#key=") && show(), { signal });
  show();
  return h(
    ".frame",
    h("button.button.skip", { onclick: () => main.focus() }, "Skip to the page"),
    h(
      "aside.side",
      h("a.brand", { href: href() }, h("img", { src: "icon.svg", alt: "" }), "Everturn"),
      projectChooser(project),
      session.tenant && h("small.muted", `Tenant ${session.tenant}`),
      h("nav", { "aria-label": "Pages" }, links),
      h(
        ".account",
        h(".who", h("b", session.name), h("small", session.is_person ? session.scope : `${session.scope} token`)),
        button("", switchTheme, { kind: "quiet", symbol: "theme", title: "Switch between light and dark" }),
        button("", () => signOut(), { kind: "quiet", symbol: "leave", title: "Sign out" }),
      ),
    ),
    main,
  );
}

async function enter(token) {
  Object.assign(session, await call("GET", "/console/session", { token, query: { project: route().project } }));
  keepToken(token);
  // The address may be left from another token, and this one cannot choose a project.
  if (session.project && session.project !== route().project)
    history.replaceState(null, "", `#/${encode(session.project, route().page)}`);
  reframe(frame);
}

async function start() {
  const key = location.hash.match(/^#key=(.*)/)?.[1];
  if (key) history.replaceState(null, "", location.pathname);
  try {
    if (key) return await enter((await call("POST", "/console/link", { body: { key }, token: null })).token);
    const signedOn = await tokenFromProvider();
    if (signedOn) return await enter(signedOn);
    if (!session.token) await borrowToken();
    if (session.token) return await enter(session.token);
    reframe(() => signIn(enter));
  } catch (problem) {
    // An old link is no reason to end a session that holds.
    if (key && session.token) return start();
    if (problem.status === 403 && session.token) return signOut(problem.message);
    if (!session.token) return reframe(() => signIn(enter, problem.message));
    reframe(() => h(".centred", notice("bad", `${sentence(problem.message)} Trying again…`)));
    setTimeout(start, 1000);
  }
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
addEventListener("signed-out", ({ detail }) => reframe(() => signIn(enter, detail)));
addEventListener("hashchange", () => location.hash.startsWith("#key=") && start());
start();
