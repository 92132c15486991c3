// When each attempt of a job's tasks waited and ran, and the page of one task.

import { address, addressOf, changed } from "./address.js";
import { aside, badge, html, legend, link, percent, quiet } from "./dom.js";
import { filterBox, paged, table, withPages } from "./table.js";

/** Kubernetes gives these times in whole seconds. */
const SECOND = 1000;
const ENDS = ["Succeeded", "Failed", "Interrupted"];
const KEPT = "A stage keeps the pods of its last 100 successes and 100 failures.";
const IN_WORKERS = " Of the tasks in workers, this shows those that run, and each stage's last 100 successes.";

/** @type {(task: Task) => string} */
const nameOf = ({ isWorker, worker, stage, index }) => (isWorker ? `worker ${worker}` : `${stage}/${index}`);

/** @type {(task: Task, now: number) => number} */
const endOf = (task, now) => task.finished ?? (ENDS.includes(task.state) ? (task.started ?? task.created) : now);

/** @type {(task: Task, now: number) => Child[]} */
const state = (task, now) => [
  badge(task.state),
  task.started !== null && ` ${duration(endOf(task, now) - task.started)}`,
];

/** @type {(task: Task) => boolean} */
const goesOn = (task) => !ENDS.includes(task.state);

/** @type {(detail: JobDetail) => boolean} */
export const jobTicks = ({ tasks }) => tasks.some(goesOn);

/** @type {(detail: TaskDetail) => boolean} */
export const taskTicks = ({ attempts, logs }) => attempts.some(goesOn) || logs.some((log) => log.error !== null);

/** @type {(node: string | null) => Child} */
const nodeLink = (node) => node && link(address(["nodes", node]), node);

/** @type {(job: Job, tasks: Task[], now: number) => Child[]} */
export function timeline({ namespace, name }, tasks, now) {
  const start = tasks.reduce((least, task) => Math.min(least, task.created), now);
  const length = tasks.reduce((most, task) => Math.max(most, endOf(task, now) - start), SECOND);
  /** @type {(kind: string, from: number, to: number) => Markup} */
  const span = (kind, from, to) =>
    html("i", { class: kind, style: `left: ${percent(from - start, length)}; width: ${percent(to - from, length)}` });
  const list = paged(tasks, (task) => `${nameOf(task)} ${task.state} ${task.node ?? ""} ${task.cause}`);
  const content = table(
    "timeline",
    ["Task", "Node", `${duration(length)} from ${new Date(start).toLocaleTimeString()}`, "State", "Cause or result"],
    list.rows.map((task) => {
      const { stage, index, attempt, created } = task;
      const [began, end] = [task.started ?? endOf(task, now), endOf(task, now)];
      const href = task.isWorker
        ? addressOf({ kind: "Pod", namespace, name: task.pod })
        : address(["jobs", namespace, name, stage, index], { attempt: String(attempt) });
      return [
        `${task.pod} ${nameOf(task)} ${attempt}`,
        [
          link(href, `${nameOf(task)}${attempt > 0 ? ` #${attempt}` : ""}`),
          task.worker !== null && !task.isWorker && aside(`in worker ${task.worker}`),
        ],
        nodeLink(task.node),
        html(
          "span",
          { class: "track" },
          began > created && span("Waiting", created, began),
          task.node !== null && span(task.state, began, end),
        ),
        state(task, now),
        task.cause || (task.message && html("code", { class: "result" }, task.message)),
      ];
    }),
  );
  return [
    legend(["Waiting", "Running", ...ENDS].map((state) => [state, state.toLowerCase()])),
    filterBox("Filter by task, state, node or cause"),
    ...withPages(list, content, "No task has a pod."),
    html("p", { key: "kept", class: "quiet" }, KEPT, tasks.some((task) => task.worker !== null) && IN_WORKERS),
  ];
}

/** @type {(detail: TaskDetail, address: Address) => Child[]} */
export function task({ outcome, attempts, shown, logs, now }, { segments, parameters }) {
  const [, namespace, name, stage, index] = segments;
  const content = table(
    "attempts",
    ["Attempt", "State", "Node", "Cause and message"],
    attempts.map((own) => [
      String(own.attempt),
      [
        link(changed({ attempt: String(own.attempt) }), `#${own.attempt}`),
        aside(link(addressOf({ kind: "Pod", namespace, name: own.pod }), own.pod)),
      ],
      state(own, now),
      nodeLink(own.node),
      [own.cause, own.message && html("pre", {}, own.message)],
    ]),
  );
  const outputs = logs.map(({ container, text, error }) =>
    html(
      "div",
      { key: container },
      html("h3", {}, `Container ${container}`),
      error && html("p", { class: "problem" }, `The log cannot be read: ${error}`),
      !error && (text ? html("pre", { class: "log", tabindex: 0 }, text) : quiet("The log is empty.")),
    ),
  );
  const asked = parameters.get("attempt");
  return [
    html(
      "h1",
      {},
      `Task ${stage}/${index}`,
      outcome && badge(outcome, outcome === "Failed" ? "Failed for good" : outcome),
    ),
    aside("of DagJob ", link(address(["jobs", namespace, name]), `${namespace}/${name}`)),
    html("h2", {}, "Attempts"),
    attempts.length > 0 ? content : quiet(outcome ? `Its pods are gone. ${KEPT}` : "It has no pod."),
    shown === null && asked !== null && quiet(`It has no pod for attempt #${asked}.`),
    shown !== null &&
      html("h2", {}, `Log of attempt #${shown} `, html("span", { class: "quiet" }, "the last 500 lines")),
    shown !== null && (outputs.length > 0 ? outputs : quiet("No container has started.")),
  ];
}

/** @type {(milliseconds: number) => string} */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / SECOND));
  if (seconds < 120) return `${seconds}s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)}m` : `${(seconds / 3600).toFixed(1)}h`;
}
