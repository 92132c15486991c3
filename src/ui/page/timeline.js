// When each attempt of a job's tasks waited and ran.

import { counted, html, legend, percent, quiet, table } from "./dom.js";

const MOST_ROWS = 400;
/** Kubernetes gives these times in whole seconds. */
const SECOND = 1000;

/** @type {(job: Job, tasks: Task[], now: number) => Node[]} */
export function timeline({ stages }, tasks, now) {
  if (tasks.length === 0) return [quiet("No task has a pod.")];
  const positions = new Map(stages.map((stage, position) => [stage.name, position]));
  /** @type {(task: Task) => number} */
  const position = (task) => positions.get(task.stage) ?? 0;
  /** @type {(task: Task) => number} */
  const endOf = (task) =>
    task.finished ?? (["Waiting", "Running"].includes(task.state) ? now : (task.started ?? task.created));
  const start = tasks.reduce((least, task) => Math.min(least, task.created), now);
  const length = tasks.reduce((most, task) => Math.max(most, endOf(task) - start), SECOND);

  /** @type {(kind: string, from: number, to: number) => HTMLElement} */
  const span = (kind, from, to) =>
    html("i", { class: kind, style: `left: ${percent(from - start, length)}; width: ${percent(to - from, length)}` });
  const inOrder = tasks.toSorted((a, b) => position(a) - position(b) || a.index - b.index || a.attempt - b.attempt);
  const rows = inOrder.slice(0, MOST_ROWS).map((task) => {
    const [began, end] = [task.started ?? endOf(task), endOf(task)];
    return [
      `${task.stage}/${task.index}${task.attempt > 0 ? ` #${task.attempt}` : ""}`,
      task.node ?? "",
      html(
        "span",
        { class: "track" },
        began > task.created && span("Waiting", task.created, began),
        task.node !== null && span(task.state, began, end),
      ),
      `${task.state}${task.node === null ? "" : ` ${duration(end - began)}`}`,
      html("code", { title: task.message }, task.message),
    ];
  });
  const since = new Date(start).toLocaleTimeString();
  const chart = table(["Task", "Node", `${duration(length)} from ${since}`, "State", "Result or cause"], rows);
  chart.className = "timeline";
  const key = legend(
    ["Waiting", "Running", "Succeeded", "Failed", "Interrupted"].map((state) => [state, state.toLowerCase()]),
  );
  const more = tasks.length > rows.length ? `${counted(tasks.length - rows.length, "more attempt")} not shown. ` : "";
  return [key, chart, quiet(`${more}A stage keeps the pods of its last 100 successes and 100 failures.`)];
}

/** @type {(milliseconds: number) => string} */
function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / SECOND));
  if (seconds < 120) return `${seconds}s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)}m` : `${(seconds / 3600).toFixed(1)}h`;
}
