/**
 * Refuses options that would otherwise be ignored. A misspelt `approval`, for example, would let a call through.
 * @param {string} owner
 * @param {object} options
 * @param {Record<string, string>} types The values of `typeof` that each option may have, joined by " or ".
 */
export function checkOptions(owner: string, options: object, types: Record<string, string>): void;
