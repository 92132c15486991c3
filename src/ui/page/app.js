// Chooses the view by the address, and draws it again whenever the cluster has changed.

import { quiet } from "./dom.js";
import { job, jobs } from "./jobs.js";
import { nodes } from "./nodes.js";
import { queues } from "./queues.js";
import { waiting } from "./waiting.js";

const PAUSE = 1000;
const PATIENCE = 30_000;
const FORBIDDEN = 403;

/** @type {Map<string, (overview: Overview, parameters: URLSearchParams) => Node[]>} */
const VIEWS = new Map(Object.entries({ queues, waiting, nodes, jobs }));

/** @type {(selector: string) => HTMLElement} */
const part = (selector) => document.querySelector(selector) ?? document.body;

/** What is on the screen, so that it is left alone while nothing changes. */
const shown = { version: 0, hash: "", data: "" };

/** @type {(path: string) => Promise<string>} */
async function get(path) {
  const reply = await fetch(`api/${path}`, { signal: AbortSignal.timeout(PATIENCE) });
  if (!reply.ok) throw new Error(reply.statusText, { cause: reply.status });
  return reply.text();
}

/** @type {() => Promise<void>} */
async function draw() {
  const hash = location.hash;
  const [path, query] = hash.split("?");
  const [, asked, namespace, name] = path.split("/");
  const view = VIEWS.has(asked) ? asked : "queues";
  const isJob = view === "jobs" && Boolean(name);
  const data = await get(isJob ? `jobs/${namespace}/${name}` : "overview");
  if (hash !== location.hash || (hash === shown.hash && data === shown.data)) return;

  const content = JSON.parse(data);
  const parts = isJob ? job(content) : VIEWS.get(view)?.(content, new URLSearchParams(query));
  replace(parts ?? [quiet("There is no such view.")], path === shown.hash.split("?")[0]);
  if (!isJob) part("#scope").textContent = content.onlyNamespace && `namespace ${content.onlyNamespace} only`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${view}` ? "page" : null;
  }
  document.title = `${part("h1").textContent} · Berth`;
  Object.assign(shown, { hash, data });
}

/**
 * Someone who uses the keyboard keeps their place, and so does a wide graph.
 * @type {(parts: Node[], isSameView: boolean) => void}
 */
function replace(parts, isSameView) {
  const main = part("main");
  const stops = () => [...main.querySelectorAll("a, [tabindex]")];
  const focused = stops().indexOf(document.activeElement ?? main);
  const scrolled = part(".graph").scrollLeft;
  main.replaceChildren(...parts);
  if (!isSameView && focused >= 0) main.focus();
  if (!isSameView) return;
  part(".graph").scrollLeft = scrolled;
  const again = stops()[focused];
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @type {(message: string | null) => void} */
function warn(message) {
  const banner = part("#trouble");
  const text = message ? `${message} What you see may be out of date.` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !message;
}

/** @type {() => Promise<void>} */
async function refresh() {
  try {
    /** @type {Pulse} */
    const { version, trouble } = JSON.parse(await get("pulse"));
    warn(trouble && `Lost the cluster: ${trouble}.`);
    // A running task's bar grows although nothing changes.
    const isStale = version !== shown.version || location.hash !== shown.hash || location.hash.startsWith("#/jobs/");
    if (version > 0 && isStale) await draw();
    shown.version = version;
  } catch (error) {
    const isRefused = error instanceof Error && error.cause === FORBIDDEN;
    warn(
      isRefused
        ? "berth ui has restarted: open the new address that it printed."
        : "Lost the cluster: berth ui does not answer.",
    );
  }
}

/** @type {() => Promise<void>} */
async function keepFresh() {
  const began = performance.now();
  if (!document.hidden || shown.version === 0) await refresh();
  // On a large cluster, leave the machine most of its time.
  setTimeout(keepFresh, shown.version === 0 ? PAUSE / 10 : Math.max(PAUSE, 3 * (performance.now() - began)));
}

addEventListener("hashchange", refresh);
keepFresh();
