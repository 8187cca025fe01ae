// What agents remember of one user, for a person to read, correct and delete.

import { call, get } from "../api.js";
import { fill, h } from "../shared/dom.js";
import { ago } from "../format.js";
import { conversationHref, encode, memoryHref, route } from "../routes.js";
import { session } from "../session.js";
import { button, dialog, empty, field, live, notice, page, sentence } from "../widgets.js";

const POLL_MILLISECONDS = 5000;
const WRITERS = { agent: "written by an agent", person: "written by a person", consolidation: "consolidated" };

/** Asks for a change in a dialog, which stays open to say why if the change fails. */
function ask(title, content, submit, change) {
  dialog("sheet", title, (_, close) => {
    const problem = h("div");
    async function onsubmit(event) {
      event.preventDefault();
      submit.disabled = true;
      await change().then(close, (error) => fill(problem, notice("bad", sentence(error.message))));
      submit.disabled = false;
    }
    return h("form.stack", { onsubmit }, content, problem, h(".actions.end", button("Cancel", close), submit));
  });
}

const askToDelete = (title, content, change) => ask(title, content, h("button.button.danger", "Delete"), change);

/** `replace` takes the line's new text, and deletes the line if that is empty. */
function line({ text, written_at, by, sources }, replace) {
  function correct() {
    const input = h("input", { value: text, required: true, autofocus: true, dir: "auto" });
    ask("Correct this line", field("Text", input), h("button.button.primary", "Save"), () => replace(input.value));
    input.setSelectionRange(text.length, text.length);
  }
  const remove = () => askToDelete("Delete this line?", h("p", { dir: "auto" }, text), () => replace(""));
  const link = ({ conversation, channel, turn }) =>
    h("a", { href: conversationHref(conversation, channel, turn) }, h("bdi", conversation), `, turn ${turn}`);
  return h(
    ".entry.memory-line",
    h(
      ".grows",
      h("p", { dir: "auto" }, text),
      h("p.meta", h("span", WRITERS[by] ?? by), ago(written_at), sources.map(link)),
    ),
    h(".line", button("Correct", correct, { kind: "quiet" }), button("Delete", remove, { kind: "quiet" })),
  );
}

/** The API replaces only a text that the file has once, so an edit takes in neighbours until its text is such a one. */
function edit(lines, index, text) {
  const all = lines.map((each) => `${each.text}\n`);
  const whole = all.join("");
  for (let reach = 0; ; reach = 2 * reach + 1) {
    const before = all.slice(Math.max(index - reach, 0), index).join("");
    const after = all.slice(index + 1, index + 1 + reach).join("");
    const old = before + all[index] + after;
    if (whole.indexOf(old) === whole.lastIndexOf(old)) return { old, new: before + (text && `${text}\n`) + after };
  }
}

function remembered(user, tenant, signal) {
  const address = `users/${encode(user)}/memory`;
  async function change(method, rest, body) {
    await call(method, address + rest, { body, query: { tenant } });
    await found.refresh();
  }
  function file({ path, lines }) {
    const replace = (index) => (text) => change("PATCH", `/files/${encode(path)}`, edit(lines, index, text));
    const rows = lines.map((each, index) => each.text.trim() && line(each, replace(index)));
    return h("section.stack", h("h3", path), h(".card.entries", rows));
  }
  const removeAll = () =>
    askToDelete(
      "Delete all of this memory?",
      h("p", "This cannot be undone. The user's conversations stay, and agents can still search them."),
      () => change("DELETE", ""),
    );
  const found = live({
    signal,
    every: POLL_MILLISECONDS,
    load: (signal) => get(address, { tenant }, signal),
    draw: ({ files }) =>
      files.length
        ? h(".stack", files.map(file), h(".actions.end", button("Delete all", removeAll, { kind: "danger" })))
        : empty("memory", "Nothing is remembered of this user", "An agent that has memory writes here."),
  });
  return found;
}

export function memory(signal) {
  const { rest, query } = route();
  const [chosen, itsTenant] = [rest[0], session.tenant ?? query.get("tenant")];
  const user = h("input", { required: true, value: chosen, spellcheck: "false" });
  const tenant = h("input", { value: itsTenant, placeholder: "None", disabled: Boolean(session.tenant) });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = memoryHref({ user: user.value, tenant: tenant.value });
  };
  return page(
    "Memory",
    "What agents remember of one user. The same id under two tenants is two people.",
    h("form.actions.opener.fields", { onsubmit }, field("User", user), field("Tenant", tenant), h("button.button", "Open")),
    chosen
      ? remembered(chosen, itsTenant, signal)
      : empty("memory", "Choose a user", "A conversation's heading also links to its user's memory."),
  );
}
