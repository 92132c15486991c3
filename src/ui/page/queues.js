// The queue tree, with usage against guarantees and limits.

import { address, badge, html, legend, percent, quiet, table } from "./dom.js";

/** @type {(overview: Overview) => Node[]} */
export function queues({ queues, nodes, onlyNamespace }) {
  const title = html("h1", {}, "Queues");
  if (onlyNamespace)
    return [title, quiet("Queues take read access to the whole cluster. Your own work is under Waiting and Jobs.")];
  if (queues.length === 0)
    return [title, quiet("There are no queues and no work. Work that names no queue goes to “default”.")];

  /** @type {Map<string, number>} */
  const capacity = new Map();
  for (const { partition, room } of nodes) {
    for (const [resource, [all]] of Object.entries(room)) {
      for (const key of [`${partition} ${resource}`, `null ${resource}`])
        capacity.set(key, (capacity.get(key) ?? 0) + all);
    }
  }
  const rows = queues.map((queue) => [
    name(queue),
    queue.running,
    queue.waiting > 0 ? html("a", { href: address("waiting", { queue: queue.name }) }, queue.waiting) : 0,
    html(
      "div",
      { class: "usage" },
      ...queue.usage.flatMap((own) => usage(own, capacity.get(`${own.partition} ${own.resource}`) ?? 0)),
    ),
  ]);
  const key = legend([
    ["used", "used"],
    ["tick", "guaranteed"],
    ["free", "unused, up to its limit or to all that the nodes have"],
  ]);
  return [title, key, table(["Queue", "Running", "Waiting", "Usage"], rows)];
}

/** @type {(queue: Queue) => HTMLElement} */
function name({ name, depth, state, priority, weight, problems }) {
  return html(
    "div",
    { class: depth > 0 ? "child" : "", style: `margin-left: ${Math.max(0, depth - 1) * 1.2}rem` },
    html("strong", {}, name),
    state !== "Open" && badge(state),
    html("div", { class: "quiet small" }, `priority ${priority}, weight ${weight}`),
    ...problems.map((problem) => html("div", { class: "problem small" }, problem)),
  );
}

/** @type {(usage: Usage, capacity: number) => HTMLElement[]} */
function usage({ partition, resource, used, guaranteed, limit }, capacity) {
  const whole = Math.max(limit?.value ?? capacity, used.value, guaranteed?.value ?? 0);
  const text = `${used.text}${limit ? ` of ${limit.text}` : ", no limit"}${guaranteed ? `, ${guaranteed.text} guaranteed` : ""}`;
  return [
    html("span", {}, resource, partition && html("span", { class: "quiet" }, ` in partition ${partition}`)),
    html(
      "span",
      { class: "bar" },
      html("i", { class: "used", style: `width: ${percent(used.value, whole)}` }),
      guaranteed && html("i", { class: "tick", style: `left: ${percent(guaranteed.value, whole)}` }),
    ),
    html("span", {}, text),
  ];
}
