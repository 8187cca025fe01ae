import { createHash } from "node:crypto";
import { readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*["'](\.\.?\/[^"'\n]*)["']/g;
const ENDINGS = ["", ".js", ".ts", ".mts", ".cts", ".tsx", "/index.js", "/index.ts"];

/**
 * Names the version of the user's code, by a digest of these functions, the main script and the files that it imports
 * by relative paths.
 * @param {unknown[]} functions
 */
export function buildOf(functions) {
  const digest = createHash("sha256").update(functions.join());
  const files = new Set([fileAt(process.argv[1] ?? "")]);
  for (const file of files) {
    if (!file) continue;
    const source = readFileSync(file, "utf8");
    digest.update(source);
    for (const [, path = ""] of source.matchAll(RELATIVE_IMPORT)) files.add(fileAt(resolve(dirname(file), path)));
  }
  return digest.digest("hex").slice(0, 12);
}

/**
 * Finds the file that an import means. TypeScript's imports say `.js` for a file that ends in `.ts`.
 * @param {string} path
 */
function fileAt(path) {
  const stems = [path, path.replace(/\.[cm]?js$/, "")];
  return stems
    .flatMap((stem) => ENDINGS.map((ending) => stem + ending))
    .map(realFile)
    .find(Boolean);
}

/** @param {string} path */
function realFile(path) {
  try {
    return statSync(path).isFile() ? realpathSync(path) : undefined;
  } catch {
    return undefined;
  }
}
