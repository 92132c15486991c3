// Each queue's waiting line, with reasons and promised starts.

import { counted, html, quiet, table } from "./dom.js";

/** @type {(overview: Overview, parameters: URLSearchParams) => Node[]} */
export function waiting({ lines, queues }, parameters) {
  const asked = parameters.get("queue");
  const family = asked ? withDescendants(asked, queues) : null;
  const chosen = lines.filter(({ queue }) => family?.includes(queue ?? "") ?? true);
  const title = html("h1", {}, asked ? `Waiting in ${asked}` : "Waiting");
  if (chosen.length === 0) return [title, quiet("Nothing waits.")];
  const hint = html(
    "p",
    { class: "quiet" },
    html("code", {}, "berth why NAME"),
    " says what would start a pod or a group now.",
  );
  return [title, hint, ...chosen.flatMap(line)];
}

/** @type {(name: string, tree: Queue[]) => string[]} */
function withDescendants(name, tree) {
  const start = tree.findIndex((queue) => queue.name === name);
  if (start < 0) return [name];
  const end = tree.findIndex((queue, index) => index > start && queue.depth <= tree[start].depth);
  return tree.slice(start, end < 0 ? undefined : end).map((queue) => queue.name);
}

/** @type {(line: Line) => HTMLElement[]} */
function line({ queue, length, first }) {
  const rows = first.map((waiter) => [
    waiter.place ?? "–",
    html(
      "div",
      {},
      html("strong", {}, waiter.name),
      html("div", { class: "quiet small" }, `${waiter.kind === "Pod" ? "pod" : "group"} in ${waiter.namespace}`),
    ),
    html("div", {}, html("span", { class: "badge Waiting" }, waiter.reason || "Pending"), " ", waiter.message),
    start(waiter),
  ]);
  const list = table(["Place", "Work", "Why", "Starts"], rows);
  list.className = "line";
  const heading = html(
    "h2",
    {},
    queue ? `Queue ${queue}` : "Pods and groups",
    html("span", { class: "quiet" }, ` ${length} waiting`),
  );
  return [heading, list, ...(length > first.length ? [quiet(`and ${counted(length - first.length, "other")}`)] : [])];
}

/** @type {(waiter: Waiter) => Child} */
function start({ promisedStart, hasEarmark }) {
  if (!promisedStart) return html("span", { class: "quiet" }, hasEarmark ? "next, once enough is free" : "not known");
  const time = new Date(promisedStart).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return html("time", { datetime: promisedStart }, `by ${time}`);
}
