// A job's stages as a graph, drawn where the server has laid them out.

import { html, quiet } from "./dom.js";

const MARGIN = 6;

/** @type {(job: Job, layout: Layout) => Child[]} */
export function graph({ stages, criticalPath }, { boxes, arrows }) {
  const points = arrows.flatMap((arrow) => arrow.points);
  const width = 2 * MARGIN + Math.max(...boxes.map((box) => box.x + box.width));
  const height = 2 * MARGIN + Math.max(...boxes.map((box) => box.y + box.height), ...points.map(([, y]) => y));
  const head = html(
    "marker",
    {
      id: "head",
      viewBox: "0 0 8 8",
      refX: 8,
      refY: 4,
      markerWidth: 9,
      markerHeight: 9,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    html("path", { d: "M0 0L8 4L0 8z" }),
  );
  const picture = html(
    "svg",
    { width, height, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` },
    head,
    ...arrows.map(arrow),
    ...arrows.filter(({ after }) => after !== "Success").map(arrowLabel),
    ...boxes.map((box, index) => stage(stages[index], box)),
  );
  const caption = `The thick arrows are the critical path: ${criticalPath.join(" → ")}. Dashed ones are one to one.`;
  return [
    html("div", { class: "graph", tabindex: 0, role: "group", "aria-label": "The stages" }, picture),
    arrows.length > 0 && quiet(caption),
  ];
}

/** @type {(arrow: Arrow) => Markup} */
function arrow({ points, isCritical, isOneToOne }) {
  // Each inner point pulls a curve between the middles of its two sides.
  const curves = points.slice(1, -1).map(([x, y], index) => {
    const [nextX, nextY] = points[index + 2];
    return `Q${x} ${y} ${(x + nextX) / 2} ${(y + nextY) / 2}`;
  });
  const kind = `arrow${isCritical ? " critical" : ""}${isOneToOne ? " paired" : ""}`;
  return html("path", {
    class: kind,
    d: `M${points[0]}${curves.join("")}L${points.at(-1)}`,
    "marker-end": "url(#head)",
  });
}

/** @type {(arrow: Arrow) => Markup} */
function arrowLabel({ points, after }) {
  const [x, y] = points[Math.floor(points.length / 2)];
  return html("text", { x, y: y - 5, class: "small", "text-anchor": "middle" }, after);
}

/** @type {(stage: Stage, frame: Frame) => Markup} */
function stage(
  { name, phase, tasks, isSized, succeeded, failed, tolerated, isGang, gangSize, isFinally },
  { x, y, width, height },
) {
  const remarks = [failed > 0 && `${failed} failed`, isFinally && "finally", isGang && (gangSize ? "gangs" : "gang")];
  const parts = [`${phase} ${succeeded}/${isSized ? tasks : "?"}`, remarks.find(Boolean)];
  return html(
    "g",
    { class: `stage ${failed > tolerated ? "Failed" : phase}`, transform: `translate(${x} ${y})` },
    html("rect", { width, height, rx: 6 }),
    html("text", { x: 12, y: 23, class: "name" }, name),
    html("text", { x: 12, y: 42, class: "small" }, parts.filter(Boolean).join(", ")),
  );
}
