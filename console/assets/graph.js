// A map as boxes and arrows, with the state of an event's steps if there is one.

import { change, go, here, local, param } from "./data.js";
import { h } from "./dom.js";
import { number, titled, took } from "./format.js";
import { layout } from "./layout.js";
import { button, empty, icon, meter, statusIcon, tone } from "./parts.js";

/** @import { Content, View } from "./dom.js" */
/** @import { Box, Layout } from "./layout.js" */

const STEP = { width: 204, height: 54 };
const BARRIER = { width: 10, height: 10 };
const PADDING = 16;
const MOST_STEPS = 3000;

/** A graph is not shrunk further than this to fit, since nobody could read it. */
const LEAST_FIT = 0.7;

/**
 * A step where it stands: `inner` is the sub-map that it shows, if it is open.
 * @typedef {Box & { step: Api.GraphStep, path: string, node?: Api.Node, branch?: string, inner?: Scope }} Placed
 * @typedef {{ boxes: Placed[], layout: Layout }} Scope
 * @typedef {{ graph: Api.Graph, nodes: Map<string, Api.Node> | null, troubled: string[],
 *   opened: Map<string, boolean>, steps: number }} Drawing
 */

/** @type {WeakMap<Api.GraphMap, Map<string, Layout>>} */
const layouts = new WeakMap();

/** @type {(map: Api.GraphMap, boxes: Box[]) => Layout} */
function cachedLayout(map, boxes) {
  const known = layouts.get(map) ?? new Map();
  const sizes = boxes.map(({ width, height }) => `${width} ${height}`).join();
  if (!known.has(sizes)) layouts.set(map, known.set(sizes, layout(boxes)));
  return known.get(sizes);
}

/**
 * Whether the path names this step, or a task or a step inside it.
 * @type {(path: string, outer: string) => boolean}
 */
export const isWithin = (path, outer) =>
  path === outer || path.startsWith(`${outer}/`) || path.startsWith(`${outer}[`);

/**
 * What to show of a step: one that runs may still need a person.
 * @type {(node: Api.Node) => string}
 */
export const shownStatus = (node) => (node.unserved ? "UNSERVED" : node.status);

/** @type {(drawing: Drawing, path: string) => boolean} */
const hidesTrouble = ({ troubled }, path) => troubled.some((it) => it !== path && isWithin(it, path));

/** @type {(drawing: Drawing, map: Api.GraphMap, prefix: string) => Scope} */
function scopeOf(drawing, map, prefix) {
  drawing.steps += map.steps.length;
  const boxes = map.steps.map((step) => {
    const path = prefix + step.key;
    const node = drawing.nodes?.get(path);
    /** @type {Placed} */
    const box = { ...(step.kind === "barrier" ? BARRIER : STEP), after: step.after, step, path, node };
    if (step.map === null || drawing.steps > MOST_STEPS) return box;
    // Once open for its trouble, it stays so: a graph should not jump while someone looks at it.
    const holdsChoice = param("step") !== path && isWithin(param("step"), path);
    if (!drawing.opened.has(path) && (holdsChoice || hidesTrouble(drawing, path)))
      drawing.opened.set(path, true);
    if (!drawing.opened.get(path)) return box;
    const wanted = (/** @type {string} */ branch) => isWithin(param("branch"), branch);
    const branch = node?.branches.find(wanted) ?? node?.branches[0] ?? path;
    const inner = scopeOf(drawing, drawing.graph.maps[step.map], `${branch}/`);
    const width = Math.max(inner.layout.width + 2 * PADDING, STEP.width + 4 * PADDING);
    return { ...box, branch, inner, width, height: inner.layout.height + STEP.height + 2 * PADDING };
  });
  return { boxes, layout: drawing.steps > MOST_STEPS ? layout([]) : cachedLayout(map, boxes) };
}

/** @type {(node: Api.Node) => string} */
export const tally = (node) =>
  `${number(node.done)}/${number(node.total)}${node.failed ? `, ${number(node.failed)} failed` : ""}`;

/** @type {(node: Api.Node) => View} */
export const splitMeter = (node) =>
  meter(
    ["bad", node.failed / node.total],
    ["good", node.done / node.total],
    ["busy", node.running / node.total],
  );

/** @type {(drawing: Drawing, box: Placed) => View} */
function stepFace(drawing, { step, path, node, branch }) {
  const status = node ? shownStatus(node) : "PENDING";
  const isCounted = node?.split && node.starttime !== null;
  const runs = step.kind === "map" ? `map ${step.name}` : step.name;
  const [key, beside] = [
    step.key + (branch?.slice(path.length) ?? ""),
    step.alias ?? (drawing.nodes && step.name !== step.key ? step.name : ""),
  ];
  const state = drawing.nodes
    ? [
        h("span.state", null, statusIcon(status), titled(status)),
        node && (isCounted ? tally(node) : took(node)),
      ]
    : [runs, ...step.traits].join(" · ");
  return h(
    node ? "a.face" : "div.face",
    {
      href:
        node &&
        here({
          step: path,
          branch: path.includes("[") ? path.slice(0, path.lastIndexOf("]") + 1) : param("branch"),
        }),
      title: [path, step.alias, runs, ...step.traits].filter(Boolean).join("\n"),
      "aria-current": param("step") === path && "true",
    },
    h("span.line", null, h("strong", null, key), " ", h("span.muted", null, beside)),
    h("span.line.detail", null, state),
    isCounted && splitMeter(node),
  );
}

/** @type {(drawing: Drawing, box: Placed) => View} */
function opener({ opened }, { path, node, inner }) {
  function toggle() {
    opened.set(path, !inner);
    // Completed branches are fetched only when they are asked for.
    const first = !inner && node?.branches.length === 0 && node.first_targets[0];
    go(here({ branch: first || param("branch") }));
  }
  const props = {
    class: "opener",
    "aria-expanded": String(Boolean(inner)),
    "aria-label": `Steps of ${path}`,
  };
  return button(icon(inner ? "minus" : "plus"), toggle, props);
}

/** @type {(drawing: Drawing, scope: Scope) => View} */
function scopeView(drawing, { boxes, layout }) {
  const paths = { plain: "", finally: "" };
  for (const { to, path } of layout.edges) paths[boxes[to].step.finally ? "finally" : "plain"] += path;
  const steps = boxes.map((box, index) => {
    const { x, y } = layout.places[index];
    const style = { left: `${x}px`, top: `${y}px`, width: `${box.width}px`, height: `${box.height}px` };
    const classes = [
      box.step.kind,
      box.node && tone(shownStatus(box.node)),
      box.step.splitby && "split",
      box.inner && "open",
    ];
    return h(
      "div.step",
      { key: box.path, style, class: classes.filter(Boolean).join(" ") },
      box.step.kind !== "barrier" && stepFace(drawing, box),
      box.step.kind === "map" && opener(drawing, box),
      box.inner && scopeView(drawing, box.inner),
    );
  });
  // The keyboard goes through them as the eye does.
  const { places } = layout;
  const order = [...steps.keys()].sort((a, b) => places[a].y - places[b].y || places[a].x - places[b].x);
  return h(
    "div.scope",
    { style: { width: `${layout.width}px`, height: `${layout.height}px` } },
    h(
      "svg.edges",
      { "aria-hidden": "true" },
      h("path", { d: paths.plain }),
      h("path.finally", { d: paths.finally }),
    ),
    order.map((index) => steps[index]),
  );
}

/** @type {(viewport: HTMLElement) => void} */
function scrollToTrouble(viewport) {
  const looks = ["[aria-current]", ".task.bad", ".task.warn", ".task.busy", ".step"];
  const step = looks
    .map((look) => viewport.querySelector(look))
    .find(Boolean)
    ?.getBoundingClientRect();
  const frame = viewport.getBoundingClientRect();
  if (!step) return;
  const below = step.bottom > frame.bottom ? step.top - frame.top - frame.height / 2 : 0;
  viewport.scrollBy(step.left + step.width / 2 - frame.left - frame.width / 2, below);
}

/** @type {(graph: Api.Graph, nodes?: Api.Node[]) => Content} */
export function graphView(graph, nodes) {
  if (!graph.maps[0]?.steps.length) return empty("There are no steps to draw");
  const state = local("graph", { opened: new Map(), zoom: 0, room: 0, isPlaced: false });
  const byPath = nodes ? new Map(nodes.map((node) => [node.path, node])) : null;
  const troubled = (nodes ?? [])
    .filter((node) => node.unserved || node.failed > 0 || node.status === "HELD")
    .map((node) => node.path);
  const drawing = { graph, nodes: byPath, troubled, opened: state.opened, steps: 0 };
  const scope = scopeOf(drawing, graph.maps[0], "");
  if (drawing.steps > MOST_STEPS) {
    const reset = () =>
      change(state, { opened: new Map([...state.opened.keys()].map((path) => [path, false])) });
    return empty(
      `More than ${number(MOST_STEPS)} steps are too many to draw`,
      graph.maps[0].steps.length > MOST_STEPS
        ? "`rowcall graph` lists them all."
        : button("Close the sub-maps", reset),
    );
  }
  const whole = Math.min(1, (state.room - 4 * PADDING) / scope.layout.width);
  const zoom = state.zoom || Math.max(whole, LEAST_FIT);
  /** @type {(viewport: HTMLElement) => void} */
  function measure(viewport) {
    if (state.room !== viewport.offsetWidth) return change(state, { room: viewport.offsetWidth });
    if (!state.isPlaced) scrollToTrouble(viewport);
    state.isPlaced = true;
  }
  /** @type {(label: Content, name: string, to: number) => View} */
  const zoomer = (label, name, to) =>
    button(label, () => change(state, { zoom: Math.min(Math.max(to, 0.05), 2) }), { "aria-label": name });
  return h(
    "div.graph",
    null,
    h(
      "div.viewport",
      { drawn: measure, tabindex: 0, role: "group", "aria-label": "Graph" },
      h("div.canvas", { style: { zoom: String(zoom) } }, scopeView(drawing, scope)),
    ),
    h(
      "div.zoom",
      null,
      zoomer(icon("minus"), "Zoom out", zoom / 1.25),
      zoomer("Fit", "Fit the width", whole),
      zoomer(icon("plus"), "Zoom in", zoom * 1.25),
    ),
  );
}
