// The box to write in. An operator either replies as a person, or writes as the conversation's user.

import { list } from "../api.js";
import { conversationHref, href, route } from "../routes.js";
import { fill, h, randomId, reconcile } from "../shared/dom.js";
import { acceptFiles } from "../shared/files.js";
import { icon } from "../shared/icons.js";
import { button, notice, sentence } from "../widgets.js";

const NAME_KEY = "everturn.name";
const ROLES = {
  person: {
    label: "Reply as a person",
    symbol: "person",
    placeholder: "Write a reply to the user",
    send: "Send reply",
  },
  user: {
    label: "Write as the user",
    symbol: "conversations",
    placeholder: "Write a message to the agent",
    send: "Send",
  },
};
const POLICIES = { steer: "Steer this turn", queue: "Wait for this turn", interrupt: "Interrupt this turn" };
const OWN_ID = /^chat-[0-9a-f]{10}$/;

export const newConversationId = () => `chat-${randomId(5)}`;

const roleKey = ({ id, channel }) => `everturn.role.${href(channel, id)}`;

/** Remembers, for this tab, that the operator plays the user of a conversation. */
export const playUserOf = (conversation) => sessionStorage.setItem(roleKey(conversation), "user");

/** Words must never pass for a real user's by mistake, so only a conversation that began here starts as the user's. */
function firstRole(conversation, feed) {
  if (!feed.rows.size) return "user";
  const hasPrincipal = [...feed.rows.values()].some(({ principal }) => principal);
  const isOwn = OWN_ID.test(conversation.id) && !conversation.channel && !hasPrincipal;
  return sessionStorage.getItem(roleKey(conversation)) ?? (isOwn ? "user" : "person");
}

/** The files that will go with the message. Each is uploaded at once, and the message names it by its id. */
function uploads(conversation, onChange, onProblem) {
  let entries = [];
  const node = h(".files");
  const change = (changed) => {
    entries = changed;
    const draw = (entry) =>
      button(entry.id ? entry.name : `Uploading ${entry.name}…`, () => remove([entry]), {
        symbol: "close",
        title: "Remove",
      });
    reconcile(node, entries, { key: ({ key }) => key, draw });
    onChange();
  };
  const remove = (gone) => change(entries.filter((entry) => !gone.includes(entry)));
  async function add(file) {
    const entry = { key: randomId(4), name: file.name };
    change([...entries, entry]);
    try {
      entry.id = (await conversation.upload(file)).id;
      change(entries);
    } catch (error) {
      remove([entry]);
      onProblem(`${file.name} was not attached. ${sentence(error.message)}`);
    }
  }
  return { node, remove, entries: () => entries, add: (files) => files.forEach(add) };
}

function agentChooser(feed, signal, onChange) {
  const node = h("select", { "aria-label": "Agent" }, h("option", "default"));
  const chooser = { node, chosen: undefined };
  function offer(names) {
    const current = chooser.chosen ?? feed.agent() ?? "default";
    const all = new Set([...Array.from(node.options, ({ value }) => value), current, ...names]);
    fill(
      node,
      [...all].map((name) => h("option", { value: name, selected: name === current }, name)),
    );
  }
  node.addEventListener("change", () => {
    chooser.chosen = node.value;
    onChange();
  });
  feed.addEventListener(
    "change",
    () => !chooser.chosen && feed.agent() && feed.agent() !== node.value && offer([]),
  );
  // Without the list, the conversation's own agent still answers.
  list("agents", {}, 200, signal).then(
    ({ items }) => offer(items.map(({ name }) => name)),
    () => {},
  );
  return chooser;
}

/** Returns the box, with `show(about)` for the conversation's description and `reply()` to turn to replying. */
export function composer(conversation, feed, signal) {
  const draftKey = `everturn.draft.${route().rest.length ? location.hash.split("?")[0] : ""}`;
  /** The same until the message changes or is stored, so that sending again after a failure adds no second one. */
  let unsent = null;
  let [role, about, isSending] = [null, {}, false];
  const [problem, hint] = [h("div"), h("small.grows")];
  const complain = (words) => fill(problem, notice("bad", words));
  const text = h("textarea", { rows: 1, dir: "auto", "aria-label": "Message", oninput: edited });
  const name = h("input", {
    placeholder: "Your name (optional)",
    "aria-label": "The name that the user sees",
    oninput: edited,
  });
  const options = Object.entries(POLICIES).map(([value, label]) => h("option", { value }, label));
  const policy = h("select", { "aria-label": "While a turn is running", onchange: edited }, options);
  const [agent, files] = [agentChooser(feed, signal, edited), uploads(conversation, edited, complain)];
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: picked });
  const attach = button("", () => picker.click(), { kind: "quiet", symbol: "attach", title: "Attach files" });
  const send = h("button.button.primary", icon("send"));
  const cancel = () => feed.runningTurn() && conversation.post(`/turns/${feed.runningTurn()}/cancel`);
  const stop = button("Stop", cancel, { symbol: "stop", title: "Stop this turn (Esc)" });
  const tabs = Object.entries(ROLES).map(([key, { label, symbol }]) => [
    key,
    button(label, () => choose(key), { kind: "quiet", symbol }),
  ]);
  const form = h(
    "form.composer",
    { onsubmit: submit },
    h(
      ".roles",
      { role: "group", "aria-label": "Who is writing" },
      tabs.map(([, tab]) => tab),
      hint,
    ),
    text,
    files.node,
    h(".line", attach, picker, name, agent.node, policy, h(".gap"), stop, send),
  );

  function picked() {
    files.add([...picker.files]);
    picker.value = "";
  }
  function choose(chosen) {
    role = chosen;
    sessionStorage.setItem(roleKey(conversation), role);
    edited();
    text.focus();
  }
  function hintText() {
    const { channel } = conversation;
    if (role === "person")
      return about.paused
        ? `The user sees it${channel ? ` in ${channel}` : ""}.`
        : "The agent keeps answering until you take over.";
    if (channel) return `The agent's reply also goes to ${channel}.`;
    return about.principal && `It is stored as ${about.principal.user}'s own words.`;
  }
  function draw() {
    const [isPerson, isRunning] = [role === "person", Boolean(feed.runningTurn())];
    form.dataset.role = role ?? "";
    for (const [key, tab] of tabs) tab.ariaPressed = key === role;
    // Nobody can be replied to before the conversation exists.
    form.firstChild.hidden = !feed.rows.size;
    [name.hidden, agent.node.hidden, policy.hidden, stop.hidden] = [
      !isPerson,
      isPerson,
      isPerson || !isRunning,
      !isRunning,
    ];
    [text.placeholder, send.ariaLabel] = [ROLES[role]?.placeholder ?? "", ROLES[role ?? "user"].send];
    send.title = `${send.ariaLabel} (Enter)`;
    send.disabled =
      !role || !(text.value.trim() || files.entries().length) || files.entries().some(({ id }) => !id);
    fill(hint, hintText());
  }
  function edited() {
    unsent = null;
    sessionStorage.setItem(draftKey, text.value);
    localStorage.setItem(NAME_KEY, name.value);
    text.style.height = "auto";
    if (text.value) text.style.height = `${text.scrollHeight}px`;
    draw();
  }
  function compose() {
    const attached = files.entries();
    const common = { text: text.value, attachments: attached.map(({ id }) => ({ upload: id })) };
    const [path, own] =
      role === "person"
        ? ["/replies", { name: name.value.trim() || undefined }]
        : ["/messages", { agent: agent.chosen, policy: policy.hidden ? undefined : policy.value }];
    return { key: randomId(12), path, body: { ...common, ...own }, attached };
  }
  async function submit(event) {
    event.preventDefault();
    if (isSending || send.disabled) return;
    isSending = true;
    unsent ??= compose();
    const { key, path, body, attached } = unsent;
    try {
      await conversation.post(path, body, { "idempotency-key": key });
      sessionStorage.setItem(roleKey(conversation), role);
      if (text.value.startsWith(body.text)) text.value = text.value.slice(body.text.length);
      files.remove(attached);
      fill(problem);
      feed.scrollToEnd();
      if (!signal.aborted && !route().rest.length) location.replace(conversationHref(conversation.id));
    } catch (error) {
      complain(`Not sent. ${sentence(error.message)}`);
    }
    isSending = false;
  }

  text.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
    if (event.key === "Escape" && !event.isComposing) stop.click();
  });
  acceptFiles(form, files.add);
  feed.addEventListener("change", () => {
    role ??= firstRole(conversation, feed);
    draw();
  });
  [text.value, name.value] = [sessionStorage.getItem(draftKey) ?? "", localStorage.getItem(NAME_KEY) ?? ""];
  draw();
  requestAnimationFrame(() => {
    edited();
    const isBrowsing = document.activeElement.matches("a.conversation:focus-visible");
    if (matchMedia("(pointer: fine)").matches && !isBrowsing) text.focus();
  });
  const show = (described) => {
    about = described;
    draw();
  };
  return Object.assign(h("div", problem, form), { show, reply: () => choose("person") });
}
