// A map of the nodes by partition and rack. Each is a tile, filled by what its room is doing.

import { address, counted, grouped, html, legend, percent, quiet, table } from "./dom.js";

const PARTS = ["used", "reserved", "earmarked", "free"];
/** With more nodes than this, tiles have no names. */
const MOST_NAMED = 120;
const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @type {(overview: Overview, parameters: URLSearchParams) => Node[]} */
export function nodes({ nodes, onlyNamespace }, parameters) {
  const title = html("h1", {}, "Nodes");
  if (onlyNamespace) return [title, quiet("The map of nodes takes read access to the whole cluster.")];
  if (nodes.length === 0) return [title, quiet("The cluster has no nodes.")];

  const resources = [...new Set(nodes.flatMap((node) => Object.keys(node.room)))].sort();
  const resource = parameters.get("resource") ?? resources.find((name) => name.includes("gpu")) ?? "cpu";
  const choices = resources.map((name) =>
    html("a", { href: address("nodes", { resource: name }), "aria-current": String(name === resource) }, name),
  );
  const key = legend([
    ["used", "used by pods"],
    ["reserved", "reserved, and idle"],
    ["earmarked", "earmarked for waiting work"],
    ["free", "free"],
  ]);
  const opened = { partition: parameters.get("partition"), rack: parameters.get("rack") };
  const partitions = grouped(nodes, (node) => node.partition).flatMap(([partition, own]) => [
    html(
      "h2",
      {},
      `Partition ${partition}`,
      html("span", { class: "quiet" }, ` ${counted(own.length, "node")} · ${summary(own, resource)}`),
    ),
    html(
      "div",
      { class: nodes.length > MOST_NAMED ? "racks dense" : "racks" },
      ...grouped(own, (node) => node.rack ?? "").map(([rack, members]) => {
        const isOpen = partition === opened.partition && rack === opened.rack;
        const href = address("nodes", isOpen ? { resource } : { resource, partition, rack });
        const link = html("a", { href, "aria-expanded": String(isOpen) }, rack ? `Rack ${rack}` : "No rack");
        const tiles = html("div", { class: "tiles" }, ...members.map((node) => tile(node, resource)));
        return html(
          "section",
          { class: isOpen ? "open" : "" },
          html("h3", {}, link),
          tiles,
          isOpen && figures(members, resource),
        );
      }),
    ),
  ]);
  return [title, html("p", { class: "choices" }, ...choices), key, ...partitions];
}

/**
 * In the order of PARTS.
 * @type {(node: ClusterNode, resource: string) => number[]}
 */
function shares(node, resource) {
  const [all, ...taken] = Object.hasOwn(node.room, resource) ? node.room[resource] : [0, 0, 0, 0];
  return [...taken, Math.max(0, all - taken[0] - taken[1] - taken[2])];
}

/** @type {(amount: number, resource: string) => string} */
function spelt(amount, resource) {
  const isBytes = /^(memory|ephemeral-storage|hugepages-)/.test(resource) && amount > 0;
  return isBytes ? `${NUMBERS.format(amount / 2 ** 30)}Gi` : NUMBERS.format(amount);
}

/** @type {(nodes: ClusterNode[], resource: string) => string} */
function summary(nodes, resource) {
  const sums = PARTS.map((_, part) => nodes.reduce((sum, node) => sum + shares(node, resource)[part], 0));
  const parts = PARTS.map((name, part) => `${spelt(sums[part], resource)} ${name}`);
  return sums.some((sum) => sum > 0) ? `${resource}: ${parts.join(", ")}` : `no ${resource}`;
}

/** @type {(node: ClusterNode, resource: string) => HTMLElement} */
function tile(node, resource) {
  const amounts = shares(node, resource);
  const all = amounts.reduce((sum, amount) => sum + amount);
  const parts = amounts
    .slice(0, -1)
    .map((amount, part) => amount > 0 && html("i", { class: PARTS[part], style: `width: ${percent(amount, all)}` }));
  const bar = html("span", { class: all > 0 ? "bar" : "bar none" }, ...parts);
  return html(
    "div",
    { class: "tile", title: `${node.name} · ${summary([node], resource)}` },
    bar,
    html("span", {}, node.name),
  );
}

/**
 * The same as the tiles, for those who cannot point at them.
 * @type {(nodes: ClusterNode[], resource: string) => HTMLElement}
 */
function figures(nodes, resource) {
  const rows = nodes.map((node) => [node.name, ...shares(node, resource).map((amount) => spelt(amount, resource))]);
  return table(["Node", "Used", "Reserved", "Earmarked", "Free"], rows);
}
