// Addresses are `#/PROJECT/PAGE/SEGMENT…`. A conversation's are those of its stream. A query may follow.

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
  const [path, search] = location.hash.split("?");
  const [project, page, ...rest] = segmentsOf(path).slice(1).filter(Boolean);
  const query = new URLSearchParams(search);
  return { project: project ?? session.project ?? "default", page: page ?? "conversations", rest, query };
}

export const href = (...segments) => `#/${encode(route().project, ...segments)}`;

const parameter = (name, value) => (value ? `?${name}=${encodeURIComponent(value)}` : "");

export const conversationHref = (id, channel, turn) => href("conversations", channel, id) + parameter("turn", turn);

export const memoryHref = ({ user, tenant }) => href("memory", user) + parameter("tenant", tenant);

export function streamHref(path, project = route().project) {
  const segments = segmentsOf(path);
  return `#/${encode(project, segments[0] !== "conversations" && "streams", ...segments)}`;
}
