// The list of DagJobs, and the page of one.

import { badge, html, percent, quiet, table } from "./dom.js";
import { graph } from "./graph.js";
import { timeline } from "./timeline.js";

/** @type {(overview: Overview) => Node[]} */
export function jobs({ jobs }) {
  const title = html("h1", {}, "Jobs");
  if (jobs.length === 0) return [title, quiet("There are no DagJobs.")];
  const rows = jobs.map(({ namespace, name, phase, message, succeeded, tasks }) => [
    html(
      "div",
      {},
      html("a", { href: `#/jobs/${namespace}/${name}` }, name),
      html("div", { class: "quiet small" }, `in ${namespace}`),
    ),
    badge(phase),
    html("span", { class: "bar" }, html("i", { class: "Succeeded", style: `width: ${percent(succeeded, tasks)}` })),
    message,
  ]);
  return [title, table(["Job", "Phase", "Progress", "Status"], rows)];
}

/** @type {(detail: JobDetail | null) => Node[]} */
export function job(detail) {
  if (!detail) return [html("h1", {}, "No such job"), quiet("It may have been deleted.")];
  const { job, tasks, now } = detail;
  const stages = job.stages.map(({ name, phase, succeeded, tasks, needs }) => [
    name,
    badge(phase),
    `${succeeded} of ${tasks}`,
    needs.map((need) => need.stage).join(", "),
  ]);
  return [
    html("h1", {}, `${job.namespace}/${job.name}`),
    html("p", {}, badge(job.phase), " ", job.message),
    html("h2", {}, "Stages"),
    ...(detail.graph ? graph(job, detail.graph) : [table(["Stage", "Phase", "Done", "Needs"], stages)]),
    html("h2", {}, "Tasks"),
    ...timeline(job, tasks, now),
  ];
}
