// Reading and showing JSON exactly, since a person approves the arguments that are shown.

/** These could hide or reorder what a person is asked to approve. */
const INVISIBLE = /[\p{Default_Ignorable_Code_Point}\u007f-\u009f\u2028\u2029\ufff9-\ufffb]/gu;

/** Keeps numbers that a double would round. */
export function parse(json) {
  const exactly = (_, value, context) =>
    typeof value === "number" && context?.source.length > 15 ? JSON.rawJSON(context.source) : value;
  return JSON.parse(json, exactly);
}

/** Returns a number from the API as a plain one, even if it was kept as it was written. */
export const plain = (value) => Number(value.rawJSON ?? value);

export function withInvisibleEscaped(text) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(INVISIBLE, (found) => found.split("").map(escaped).join(""));
}

export const jsonText = (value, indent) => withInvisibleEscaped(JSON.stringify(value, null, indent));
