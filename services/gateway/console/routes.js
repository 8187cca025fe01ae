// Addresses are `#/PROJECT/PAGE/SEGMENT…`. A conversation's are those of its stream.

import { session } from "./session.js";

export const encode = (...segments) => segments.filter(Boolean).map(encodeURIComponent).join("/");

function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** Of a stream's path as the API writes it. */
export const segmentsOf = (path) => path.split("/").map(decode);

export function route() {
  const [project, page, ...rest] = segmentsOf(location.hash).slice(1).filter(Boolean);
  return { project: project ?? session.project ?? "default", page: page ?? "conversations", rest };
}

export const href = (...segments) => `#/${encode(route().project, ...segments)}`;

export const conversationHref = (id, channel) => href("conversations", channel, id);

export function streamHref(path, project = route().project) {
  const segments = segmentsOf(path);
  return `#/${encode(project, segments[0] !== "conversations" && "streams", ...segments)}`;
}
