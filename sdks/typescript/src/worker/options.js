/**
 * Refuses options that would otherwise be ignored. A misspelt `approval`, for example, would let a call through.
 * @param {string} owner
 * @param {object} options
 * @param {Record<string, string>} types The values of `typeof` that each option may have, joined by " or ".
 */
export function checkOptions(owner, options, types) {
  for (const [name, value] of Object.entries(options)) {
    const allowed = Object.hasOwn(types, name) && types[name];
    if (!allowed)
      throw new TypeError(`${owner} has no option ${name}. Its options are ${Object.keys(types).join(", ")}.`);
    if (value !== undefined && !allowed.split(" or ").includes(typeof value)) {
      throw new TypeError(`${owner} needs a value of the type ${allowed} as its ${name}.`);
    }
  }
}
