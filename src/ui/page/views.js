// Which view an address names, and where its data comes from.

import { job, jobs } from "./jobs.js";
import { node, nodes } from "./nodes.js";
import { queues } from "./queues.js";
import { jobTicks, task, taskTicks } from "./tasks.js";
import { usage } from "./usage.js";
import { search, waiting, why } from "./work.js";

/**
 * By the first segment of the address, and its number of segments. The data has the same path under `api/`.
 * @type {Map<string, View>}
 */
const VIEWS = new Map([
  ["queues/1", { draw: queues }],
  ["usage/1", { draw: usage, forPage: ["resource", "q", "page"], ticks: () => true }],
  ["waiting/1", { draw: waiting, forServer: ["queue", "q", "page"] }],
  ["work/1", { draw: search, forServer: ["q", "page"] }],
  ["work/4", { draw: why }],
  ["nodes/1", { draw: nodes, forPage: ["resource", "partition", "rack", "q", "page"] }],
  ["nodes/2", { draw: node, forPage: ["q", "page"] }],
  ["jobs/1", { draw: jobs, forPage: ["q", "page"] }],
  ["jobs/3", { draw: job, forPage: ["q", "page"], ticks: jobTicks }],
  ["jobs/5", { draw: task, forServer: ["attempt"], ticks: taskTicks }],
]);
const NUMBERS = new Map([
  ["page", /^[1-9]\d{0,8}$/],
  ["attempt", /^\d{1,9}$/],
]);

/**
 * The view and the path of its data, or what is wrong with the address.
 * @type {(address: Address) => { view: View, path: string, source: string } | string}
 */
export function resolve({ segments, parameters }) {
  const path = segments.join("/");
  const view = VIEWS.get(`${segments[0]}/${segments.length}`);
  if (!view || !segments.every((segment) => /^\w[\w.-]*$/.test(segment))) return `There is no view “${path}”.`;
  const { forServer = [], forPage = [] } = view;
  for (const [name, value] of parameters) {
    if (![...forServer, ...forPage].includes(name)) return `This view has no parameter “${name}”.`;
    if (parameters.getAll(name).length > 1) return `The parameter “${name}” is given twice.`;
    if (NUMBERS.get(name)?.test(value) === false) return `There is no ${name} “${value}”.`;
  }
  const query = new URLSearchParams([...parameters].filter(([name]) => forServer.includes(name)));
  return { view, path, source: `${path}?${query}` };
}
