// Markdown as the console shows it.

import { drawMarkdown } from "../shared/markdown.js";
import { copyButton } from "../widgets.js";

export const markdown = (node) => drawMarkdown(node, copyButton);
