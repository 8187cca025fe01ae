// A form for a question's JSON Schema. The gateway checks the answer, so this needs to know only the common keywords.

import { h } from "../console/shared/dom.js";
import { jsonText } from "../console/shared/json.js";
import { isRecord } from "./controls.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date", "date-time": "datetime-local" };

/** Returns a schema's options as pairs of a value and its label, if it has a fixed set. */
function optionsOf(schema, texts) {
  const label = (value) => (typeof value === "string" ? value : jsonText(value));
  if (Array.isArray(schema?.enum))
    return schema.enum.map((value, index) => [value, label(schema.enumNames?.[index] ?? value)]);
  const branches = schema?.oneOf ?? schema?.anyOf;
  if (Array.isArray(branches) && branches.every((branch) => branch?.const !== undefined))
    return branches.map((branch) => [branch.const, label(branch.title ?? branch.const)]);
  return schema?.type === "boolean" && [true, false].map((value) => [value, texts.get(value ? "yes" : "no")]);
}

/** Each of these returns a control, with a function that reads its value. That is `undefined` if it was left empty. */
function oneOf(options, schema, required, texts) {
  const option = ([value, label], index) =>
    h("option", { value: index, selected: value === schema.default }, label);
  const node = h(
    "select",
    { required },
    h("option", { value: "" }, texts.get("choose")),
    options.map(option),
  );
  return { node, read: () => options[node.value]?.[0] };
}

function someOf(options, schema, required) {
  const checked = ([value]) => Array.isArray(schema.default) && schema.default.includes(value);
  const boxes = options.map((option) => h("input", { type: "checkbox", checked: checked(option) }));
  const node = h(
    ".checks",
    boxes.map((box, index) => h("label", box, h("bdi", options[index][1]))),
  );
  const read = () => {
    const chosen = options.filter((_, index) => boxes[index].checked).map(([value]) => value);
    return chosen.length || required ? chosen : undefined;
  };
  return { node, read, isGroup: true };
}

function numberInput({ type, minimum: min, maximum: max, default: value }, required) {
  const node = h("input", {
    type: "number",
    step: type === "integer" ? 1 : "any",
    min,
    max,
    value,
    required,
  });
  return { node, read: () => (node.value ? node.valueAsNumber : undefined) };
}

function textInput({ format, minLength, maxLength, default: value }, required) {
  const type = Object.hasOwn(INPUT_TYPES, format) ? INPUT_TYPES[format] : "text";
  const node = h("input", { type, minlength: minLength, maxlength: maxLength, value, required, dir: "auto" });
  const written = () => (format === "date-time" ? new Date(node.value).toISOString() : node.value);
  return { node, read: () => (node.value ? written() : undefined) };
}

function jsonInput(required, texts) {
  const read = () => (node.value.trim() ? JSON.parse(node.value) : undefined);
  const oninput = () => {
    try {
      read();
      node.setCustomValidity("");
    } catch {
      node.setCustomValidity(texts.get("notJson"));
    }
  };
  const node = h("textarea", { rows: 3, required, oninput, dir: "ltr", placeholder: texts.get("notJson") });
  return { node, read };
}

function fieldsOf(schema, texts) {
  const field = ([name, member]) => {
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    const { node, read, isGroup } = controlFor(isRecord(member) ? member : {}, required, texts);
    const label = [
      h("bdi", String(member?.title ?? texts.label("field", name))),
      !required && h("small", texts.get("optional")),
    ];
    const hint = member?.description && h("small", h("bdi", String(member.description)));
    const row = isGroup
      ? h("fieldset.field", h("legend", label), node, hint)
      : h("label.field", h("span", label), node, hint);
    return { name, read, row };
  };
  const fields = Object.entries(schema.properties).map(field);
  const read = () => Object.fromEntries(fields.map(({ name, read }) => [name, read()]));
  return {
    node: h(
      ".fields",
      fields.map(({ row }) => row),
    ),
    read,
    isGroup: true,
  };
}

function controlFor(given, required, texts) {
  // A field that may be null, as Pydantic writes one, gets the control of its other type.
  const others = Array.isArray(given.anyOf) ? given.anyOf.filter((branch) => branch?.type !== "null") : [];
  const merged = others.length === 1 ? { ...given, anyOf: undefined, ...others[0] } : given;
  const schema = { ...merged, type: [merged.type].flat().find((type) => type !== "null") };
  const [options, itemOptions] = [optionsOf(schema, texts), optionsOf(schema.items, texts)];
  if (options) return oneOf(options, schema, required, texts);
  if (itemOptions) return someOf(itemOptions, schema, required);
  if (isRecord(schema.properties) && required) return fieldsOf(schema, texts);
  if (schema.type === "number" || schema.type === "integer") return numberInput(schema, required);
  return schema.type === "object" || schema.type === "array"
    ? jsonInput(required, texts)
    : textInput(schema, required);
}

/** Calls `answer` with the text of the message that answers the question. */
export function questionForm({ question, schema }, texts, answer) {
  // Long numbers arrive as they were written, and a control needs plain ones.
  const { node, read, isGroup } = controlFor(JSON.parse(JSON.stringify(schema)), true, texts);
  if (!isGroup) node.ariaLabel = question;
  const onsubmit = (event) => {
    event.preventDefault();
    const value = read();
    // Plain words are easier to read in the transcript, unless the gateway would take them for JSON of another type.
    answer(
      typeof value === "string" && /^\p{L}/u.test(value) && !/^(true|false|null)$/.test(value)
        ? value
        : JSON.stringify(value),
    );
  };
  const submit = h("button.button.primary", { part: "button" }, texts.get("submit"));
  return h("form.card", { part: "card form", "aria-label": question, onsubmit }, node, submit);
}
