// Showing and saving a file. A link cannot carry a token, so each file is fetched first.

import { h } from "./dom.js";

const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const DOWNLOAD_MILLISECONDS = 60_000;

export const isImage = (mediaType) => IMAGES.includes(mediaType);

export function save(blob, name) {
  // With its own type, a file that was opened in a tab could run as a page of this origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MILLISECONDS);
}

/** Draws an image on a canvas, which a strict content policy allows where it lets no image in by address. */
export async function drawImage(blob, name, mostPixels = Infinity) {
  const image = await createImageBitmap(blob);
  const scale = Math.min(1, mostPixels / Math.max(image.width, image.height));
  const [width, height] = [image.width, image.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = h("canvas", { width, height, role: "img", "aria-label": name });
  Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(
    image,
    0,
    0,
    width,
    height,
  );
  image.close();
  return canvas;
}

/** Calls `take` with the files that are pasted into an element or dropped on it. It marks the element during a drag. */
export function acceptFiles(element, take) {
  const mark = (isOver) => element.classList.toggle("is-dropping", isOver);
  element.addEventListener("paste", (event) => {
    // A word processor puts a picture of the text beside the text itself.
    if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/rtf")) return;
    event.preventDefault();
    take([...event.clipboardData.files]);
  });
  element.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    mark(true);
  });
  element.addEventListener("dragleave", ({ relatedTarget }) => mark(element.contains(relatedTarget)));
  element.addEventListener("drop", (event) => {
    mark(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
}
