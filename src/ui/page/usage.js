// What each queue has used, day by day.

import { changed } from "./address.js";
import { aside, choices, html, legend, percent, quiet } from "./dom.js";
import { filterBox, paged, table, withPages } from "./table.js";

const DAY = 24 * 60 * 60 * 1000;

/** @type {(hours: number) => string} */
const figure = (hours) => hours.toLocaleString("en", { maximumFractionDigits: 1 });

/** @type {(view: UsageByQueue, address: Address) => Child[]} */
export function usage({ from, to, rows }, { parameters }) {
  const title = html("h1", {}, "Usage");
  if (rows.length === 0) return [title, quiet("Nothing has run in the last 30 days.")];

  const hasGpus = rows.some(({ hours }) => hours.gpu + hours.idleGpu > 0);
  const isOfGpus = (parameters.get("resource") ?? (hasGpus ? "gpu" : "cpu")) === "gpu";
  const unit = isOfGpus ? "GPU-hours" : "CPU-hours";
  /** @type {(hours?: Hours) => [used: number, idle: number]} */
  const parts = (hours) => (hours ? (isOfGpus ? [hours.gpu, hours.idleGpu] : [hours.cpu, hours.idleCpu]) : [0, 0]);
  const dates = Array.from({ length: Math.floor((Date.parse(to) - Date.parse(from)) / DAY) + 1 }, (_, index) =>
    new Date(Date.parse(from) + index * DAY).toISOString().slice(0, 10),
  );
  const days = rows.flatMap((row) => Object.values(row.days).map(parts));
  const most = days.reduce((largest, [used, idle]) => Math.max(largest, used + idle), 0);

  /** @type {(date: string, hours?: Hours) => Markup} */
  const column = (date, hours) => {
    const [used, idle] = parts(hours);
    return html(
      "span",
      { key: date, title: `${date}: ${figure(used)} ${unit} used, ${figure(idle)} idle` },
      html("i", { class: "used", style: `height: ${percent(used, most)}` }),
      html("i", { class: "reserved", style: `height: ${percent(idle, most)}` }),
    );
  };
  const largestFirst = rows.toSorted((one, other) => parts(other.hours)[0] - parts(one.hours)[0]);
  const list = paged(largestFirst, (row) => row.name);
  const content = table(
    "hours",
    ["Queue", `${unit} used`, "Idle", "By day"],
    list.rows.map((row) => [
      row.name,
      html("strong", {}, row.name),
      ...parts(row.hours).map(figure),
      html(
        "div",
        { class: "columns" },
        dates.map((date) => column(date, row.days[date])),
      ),
    ]),
  );
  return [
    title,
    choices([
      { href: changed({ resource: "gpu" }), text: "GPUs", isCurrent: isOfGpus },
      { href: changed({ resource: "cpu" }), text: "CPUs", isCurrent: !isOfGpus },
    ]),
    legend([
      ["used", "used by pods"],
      ["reserved", "reserved, and idle"],
    ]),
    filterBox("Filter by queue"),
    withPages(list, content, ""),
    aside(`From ${dates[0]} to today, in UTC. The tallest column is ${figure(most)} ${unit}.`),
  ];
}
