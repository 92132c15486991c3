// The list of DagJobs, and the page of one.

import { address, addressOf } from "./address.js";
import { aside, badge, bar, counted, html, link } from "./dom.js";
import { graph } from "./graph.js";
import { filterBox, paged, table, withPages } from "./table.js";
import { duration, timeline } from "./tasks.js";

const MOST_RANGES_LINKED = 20;

/** @type {(all: { jobs: JobSummary[], schedules: ScheduleSummary[] }) => Child[]} */
export function jobs({ jobs, schedules }) {
  const list = paged(jobs, ({ namespace, name, phase }) => `${namespace}/${name} ${phase}`);
  const content = table(
    "jobs",
    ["Job", "Phase", "Progress", "Status"],
    list.rows.map(({ namespace, name, phase, message, succeeded, failed, tasks }) => [
      `${namespace}/${name}`,
      [link(address(["jobs", namespace, name]), name), aside(`in ${namespace}`)],
      [badge(phase), failed > 0 && badge("Failed", `${counted(failed, "task")} failed`)],
      bar(tasks, [
        ["Succeeded", succeeded],
        ["Failed", failed],
      ]),
      message,
    ]),
  );
  return [
    html("h1", {}, "DagJobs"),
    filterBox("Filter by name, namespace or phase"),
    ...withPages(list, content, "There are no DagJobs."),
    schedules.length > 0 && html("h2", {}, "Schedules"),
    schedules.length > 0 && scheduleTable(schedules),
  ];
}

/** @type {(schedules: ScheduleSummary[]) => Markup} */
function scheduleTable(schedules) {
  return table(
    "schedules",
    ["CronDagJob", "Schedule", "Missed runs", "Status"],
    schedules.map(({ namespace, name, schedule, missedRuns, message }) => [
      `${namespace}/${name}`,
      [link(address(["jobs"], { q: `${namespace}/${name}-` }), name), aside(`in ${namespace}`)],
      schedule,
      String(missedRuns),
      message,
    ]),
  );
}

/** @type {(detail: JobDetail) => Child[]} */
export function job({ job, graph: layout, tasks, now }) {
  const { namespace, name, phase, message, stages, remarks } = job;
  const asTable = () =>
    table(
      "stages",
      ["Stage", "Phase", "Done", "Needs"],
      stages.map(({ name, phase, succeeded, tasks, isSized, needs }) => [
        name,
        name,
        badge(phase),
        `${succeeded} of ${isSized ? tasks : "?"}`,
        needs.map((need) => need.stage).join(", "),
      ]),
    );
  return [
    html("h1", {}, `${namespace}/${name}`),
    html("p", {}, badge(phase), " ", message, " ", link(addressOf({ kind: "DagJob", namespace, name }), "Why?")),
    stages.filter((stage) => stage.failed > 0 || stage.phase === "Failed").map((stage) => failure(job, stage)),
    html("h2", {}, "Stages"),
    layout ? graph(job, layout) : asTable(),
    remarks.map((remark) => html("p", { key: remark }, remark)),
    stages.map(({ name, time }) => time && gangTime(name, time, now)),
    html("h2", {}, "Tasks"),
    ...timeline(job, tasks, now),
  ];
}

/**
 * It comes from the job's status, so it stays when the pods are gone.
 * @type {(job: Job, stage: Stage) => Markup}
 */
function failure(job, { name, failed, failedIndexes, lastFailure }) {
  if (failed === 0) return html("p", { key: name, class: "failure" }, `Stage ${name} has failed: ${lastFailure}.`);
  const ranges = failedIndexes.split(",");
  const links = ranges
    .slice(0, MOST_RANGES_LINKED)
    .map((range, position) => [
      position > 0 && ", ",
      link(address(["jobs", job.namespace, job.name, name, Number.parseInt(range, 10)]), `${name}/${range}`),
    ]);
  return html(
    "p",
    { key: name, class: "failure" },
    html("strong", {}, `${counted(failed, "task")} of stage ${name} failed for good: `),
    links,
    ranges.length > links.length && " and more",
    html("br"),
    `Most recently, ${lastFailure}.`,
  );
}

/** @type {(stage: string, time: GangTime, now: number) => Markup} */
function gangTime(stage, time, now) {
  /** @type {(seconds: number, since?: string) => string} */
  const total = (seconds, since) => duration(1000 * seconds + (since ? Math.max(0, now - Date.parse(since)) : 0));
  const [waiting, running] = [
    total(time.waitingSeconds, time.waitingSince),
    total(time.runningSeconds, time.runningSince),
  ];
  const text = `Gang ${stage} has waited ${waiting} and run ${running}, of which ${total(time.lostSeconds)} was lost since checkpoints.`;
  return html("p", { key: stage }, text);
}
