// Line drawings on a grid of 24.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
/** Stands for a kind of resource that has no drawing of its own. */
const BOX = "M12 3l8 4v10l-8 4l-8-4V7zM4 7l8 4l8-4M12 11v10";
const PATHS = {
  conversations: "M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3h-7l-5 4v-4a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l2 3h4l2-3h5",
  memory: "M7 4h10v17l-5-4l-5 4z",
  folders: "M3 5h6l2 3h10v11H3z",
  filter: "M4 5h16l-6 8v6l-4-2v-4z",
  instructions: "M6 3h9l4 4v14H6zM9 12h7M9 16h7",
  streams: "M4 6h.1M9 6h11M4 12h.1M9 12h11M4 18h.1M9 18h7",
  usage: "M4 20h16M7 16v-5M12 16V5M17 16V9",
  fleet: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.1M8 17h.1",
  limits: "M4 18a9 9 0 1 1 16 0M12 14l4-5",
  audit: "M6 3h9l4 4v14H6zM9 13l2 2l4-5",
  agents: "M12 3l2.4 6.6L21 12l-6.6 2.4L12 21l-2.4-6.6L3 12l6.6-2.4z",
  providers: "M7 18a4 4 0 0 1 0-8a5.5 5.5 0 0 1 10.6 1A3.5 3.5 0 0 1 17 18z",
  tools: "M9 4C5 4 8 12 4 12c4 0 1 8 5 8M15 4c4 0 1 8 5 8c-4 0-1 8-5 8",
  schedules: `${RING}M12 7v5l3 2`,
  connections: "M9 3v4M15 3v4M6 7h12v4a6 6 0 0 1-12 0zM12 17v4",
  secrets: "M3 15a4 4 0 1 0 8 0a4 4 0 1 0-8 0M10 12l9-8M16 7l3 3",
  repositories: "M5 18V6a2 2 0 0 1 2-2h12v16H7a2 2 0 0 1 0-4h12",
  devices: "M8 3h8a1 1 0 0 1 1 1v16a1 1 0 0 1-1 1H8a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1M12 18h.1",
  webhooks: "M13 3L5 13h6l-1 8l9-11h-6z",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6l6 6",
  stop: "M7 7h10v10H7z",
  pause: "M9 5v14M15 5v14",
  play: "M8 5l11 7l-11 7z",
  fork: "M7 4v16M7 15c0-5 10-1 10-8V4M14 7l3-3l3 3",
  timeline: "M4 6h7M8 12h9M14 18h6",
  state: "M12 3l9 5l-9 5l-9-5zM3 13l9 5l9-5",
  retry: "M20 12a8 8 0 1 1-3-6.2M18 2v5h-5",
  back: "M15 5l-7 7l7 7",
  chevron: "M9 6l6 6l-6 6",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 13l4 4L19 7",
  copy: "M9 9h11v11H9zM5 15V4h11",
  external: "M8 16L17 7M9 7h8v8",
  warning: `${RING}M12 7.5v5M12 16.5h.1`,
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  theme: `${RING}M12 3v18M12 8h8M12 12h9M12 16h8`,
  attach: "M19 11l-7.5 7.5a4.6 4.6 0 0 1-6.5-6.5l8-8a3.1 3.1 0 0 1 4.4 4.4l-7.9 7.9a1.5 1.5 0 0 1-2.2-2.2l7.2-7.1",
  download: "M12 4v11M7 11l5 5l5-5M5 20h14",
  down: "M12 5v14M6 13l6 6l6-6",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  history: "M4 12a8 8 0 1 0 2.5-5.8M6 2.5v4h4M12 8v4.5l3 1.5",
  person: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M5 20a7 5 0 0 1 14 0",
  handoff: "M4 8h15M15 4l4 4l-4 4M20 16H5M9 12l-4 4l4 4",
  guard: "M12 3l8 3v6c0 4-3 7.5-8 9c-5-1.5-8-5-8-9V6z",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4l-4 4",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name] ?? BOX);
  return svg;
}
