/**
 * Names the version of the user's code, by a digest of these functions, the main script and the files that it imports
 * by relative paths.
 * @param {unknown[]} functions
 */
export function buildOf(functions: unknown[]): string;
