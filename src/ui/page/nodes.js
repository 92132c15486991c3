// A map of the nodes by partition and rack, with a table of them, and the page of one.

import { address, addressOf, changed } from "./address.js";
import { aside, badge, bar, choices, counted, grouped, html, legend, link, notFound, quiet } from "./dom.js";
import { filterBox, paged, table, withPages } from "./table.js";
import { nameCell } from "./work.js";

const PARTS = ["used", "reserved", "earmarked", "free", "unusable"];
/** With more nodes than this, tiles have no names. */
const MOST_NAMED = 120;
const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const key = () =>
  legend([
    ["used", "used by pods"],
    ["reserved", "reserved, and idle"],
    ["earmarked", "earmarked for waiting work"],
    ["free", "free"],
    ["unusable", "unusable: the node takes no pods"],
  ]);

/** @type {(nodes: ClusterNode[], address: Address) => Child[]} */
export function nodes(nodes, { parameters }) {
  const title = html("h1", {}, "Nodes");
  if (nodes.length === 0) return [title, quiet("The cluster has no nodes.")];

  const resources = [...new Set(nodes.flatMap((node) => Object.keys(node.resources)))].sort();
  const resource = parameters.get("resource") ?? resources.find((name) => name.includes("gpu")) ?? resources[0];
  if (!resources.includes(resource)) return notFound(`No node has “${resource}”. They have ${resources.join(", ")}.`);
  const [partition, rack] = [parameters.get("partition"), parameters.get("rack")];
  const chosen = nodes.filter(
    (node) => (partition ?? node.partition) === node.partition && (rack === null || rack === (node.rack ?? "")),
  );
  const scope = [partition !== null && `partition “${partition}”`, rack && `rack “${rack}”`].filter(Boolean).join(", ");
  if (chosen.length === 0) return notFound(`No node is in ${scope || "a rack without a name"}.`);

  const list = paged(
    chosen.toSorted((a, b) => Number(marks(a).length === 0) - Number(marks(b).length === 0)),
    (node) => [node.name, ...marks(node)].join(" "),
  );
  const content = table(
    "figures",
    ["Node", "Used", "Reserved", "Earmarked", "Free", "Unusable"],
    list.rows.map((node) => [
      node.name,
      [link(address(["nodes", node.name]), node.name), badges(node)],
      ...shares(node, resource).map((amount) => spelt(amount, resource)),
    ]),
  );
  return [
    title,
    choices(resources.map((name) => ({ href: changed({ resource: name }), text: name, isCurrent: name === resource }))),
    key(),
    scope && html("p", {}, `Only ${scope}. `, link(changed({ partition: null, rack: null }), "Show all nodes")),
    map(chosen, resource),
    html("h2", {}, `${resource} on each node`),
    filterBox("Filter by name or problem"),
    ...withPages(list, content, ""),
  ];
}

/** @type {(nodes: ClusterNode[], resource: string) => Markup[]} */
const map = (nodes, resource) =>
  grouped(nodes, (node) => node.partition).map(([partition, own]) =>
    html(
      "div",
      { key: partition },
      html(
        "h2",
        {},
        `Partition ${partition} `,
        html("span", { class: "quiet" }, `${counted(own.length, "node")} · ${summary(own, resource)}`),
      ),
      html(
        "div",
        { class: nodes.length > MOST_NAMED ? "racks dense" : "racks" },
        grouped(own, (node) => node.rack ?? "").map(([rack, members]) =>
          html(
            "section",
            { key: rack },
            html("h3", {}, link(changed({ partition, rack }), rack ? `Rack ${rack}` : "No rack")),
            html(
              "div",
              { class: "tiles" },
              members.map((node) => tile(node, resource)),
            ),
          ),
        ),
      ),
    ),
  );

/** @type {(detail: NodeDetail) => Child[]} */
export function node({ node, claims }) {
  const list = paged(claims, ({ work, queue }) => `${work.namespace}/${work.name} ${queue ?? ""}`);
  const content = table(
    "claims",
    ["Work", "State", "Queue", "Amount"],
    list.rows.map(({ kind, work, noun, queue, amounts }) => [
      `${kind} ${addressOf(work)}`,
      nameCell(work, noun),
      badge(kind === "Running" ? kind : kind.toLowerCase(), kind),
      queue ?? "none: another scheduler's",
      amounts,
    ]),
  );
  const resources = Object.keys(node.resources).map((resource) =>
    html(
      "div",
      { key: resource, class: "usage" },
      html("span", {}, resource),
      roomBar(node, resource),
      html("span", {}, amounts([node], resource)),
    ),
  );
  const place = [`partition ${node.partition}`, node.rack && `rack ${node.rack}`].filter(Boolean).join(", ");
  return [
    html("h1", {}, `Node ${node.name}`, badges(node)),
    aside(place, node.taints.length > 0 && `, tainted with ${node.taints.join(", ")}`),
    node.notes.map((note) => html("p", { key: note }, note)),
    key(),
    html("div", {}, resources),
    html("h2", {}, "What runs here, and what is kept for whom"),
    filterBox("Filter by name, namespace or queue"),
    ...withPages(list, content, "Nothing runs here, and nothing is reserved or earmarked."),
  ];
}

/** @type {(node: ClusterNode) => string[]} */
const marks = ({ problem, isSuspect, maintenance }) =>
  [problem ?? "", isSuspect ? "Suspect" : "", maintenance ? "Maintenance" : ""].filter(Boolean);

/** @type {(node: ClusterNode) => Child[]} */
const badges = (node) => marks(node).map((mark) => badge(mark === node.problem ? "Failed" : "Waiting", mark));

/**
 * In the order of PARTS.
 * @type {(node: ClusterNode, resource: string) => number[]}
 */
function shares({ resources, problem }, resource) {
  if (!Object.hasOwn(resources, resource)) return PARTS.map(() => 0);
  const { allocatable, used, reserved, earmarked } = resources[resource];
  const taken = [used, reserved, earmarked];
  const rest = Math.max(0, allocatable - used - reserved - earmarked);
  return [...taken, problem ? 0 : rest, problem ? rest : 0];
}

/** @type {(amount: number, resource: string) => string} */
function spelt(amount, resource) {
  const isBytes = /^(memory|ephemeral-storage|hugepages-)/.test(resource) && amount > 0;
  return isBytes ? `${NUMBERS.format(amount / 2 ** 30)}Gi` : NUMBERS.format(amount);
}

/**
 * Such as `3 used, 5 free`. Of the parts that are zero, it names only the free one.
 * @type {(nodes: ClusterNode[], resource: string) => string}
 */
function amounts(nodes, resource) {
  const all = nodes.map((node) => shares(node, resource));
  const sums = PARTS.map((_, part) => all.reduce((sum, own) => sum + own[part], 0));
  const parts = PARTS.map(
    (name, part) => (sums[part] > 0 || name === "free") && `${spelt(sums[part], resource)} ${name}`,
  );
  return sums.some((sum) => sum > 0) ? parts.filter(Boolean).join(", ") : "none";
}

/** @type {(nodes: ClusterNode[], resource: string) => string} */
const summary = (nodes, resource) => `${resource}: ${amounts(nodes, resource)}`;

/** @type {(node: ClusterNode, resource: string) => Markup} */
function roomBar(node, resource) {
  const amounts = shares(node, resource);
  const all = amounts.reduce((sum, amount) => sum + amount);
  return bar(
    all,
    PARTS.map((name, part) => [name, name === "free" ? 0 : amounts[part]]),
  );
}

/**
 * The keyboard passes over the tiles, since the table has the same links.
 * @type {(node: ClusterNode, resource: string) => Markup}
 */
const tile = (node, resource) =>
  html(
    "a",
    {
      key: node.name,
      href: address(["nodes", node.name]),
      tabindex: -1,
      class: node.problem ? "tile closed" : marks(node).length > 0 ? "tile marked" : "tile",
      title: [node.name, ...marks(node), summary([node], resource)].join(" · "),
    },
    roomBar(node, resource),
    html("span", {}, node.name),
  );
