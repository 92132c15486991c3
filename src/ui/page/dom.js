// Builds elements. Text is only ever appended as text, so nothing that a user wrote becomes markup.

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's policy forbids a style attribute, but not this.
    if (name === "style") element.style.cssText = String(value);
    else element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child !== null && child !== false) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(headings: string[], rows: Child[][]) => HTMLElement} */
export const table = (headings, rows) =>
  html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, ...rows.map((cells) => html("tr", {}, ...cells.map((cell) => html("td", {}, cell))))),
  );

/** @type {(text: string) => HTMLElement} */
export const quiet = (text) => html("p", { class: "quiet" }, text);

/** @type {(phase: string) => HTMLElement} */
export const badge = (phase) => html("span", { class: `badge ${phase}` }, phase);

/** @type {(entries: [string, string][]) => HTMLElement} */
export const legend = (entries) =>
  html("p", { class: "legend" }, ...entries.map(([kind, text]) => html("span", {}, html("i", { class: kind }), text)));

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(view: string, parameters: Record<string, string>) => string} */
export const address = (view, parameters) => `#/${view}?${new URLSearchParams(parameters)}`;

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @returns {[string, T[]][]}
 */
export const grouped = (items, keyOf) =>
  [...Map.groupBy(items, keyOf)].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
