// Pages describe their elements, and `render` brings the document in line, so that focus, scrolling
// and half-typed text outlive a refresh. A string can only ever become a text node or an attribute.

/**
 * Attributes, `on…` handlers, and these: `style` is an object; an element is made anew when its
 * `key` changes; `drawn` is called after each rendering.
 * @typedef {{
 *   key?: string,
 *   style?: Record<string, string>,
 *   drawn?: (element: HTMLElement, isNew: boolean) => void,
 *   onclick?: (event: MouseEvent) => void,
 *   oninput?: (event: Event & { target: HTMLInputElement }) => void,
 *   onchange?: (event: Event & { target: HTMLInputElement }) => void,
 *   onsubmit?: (event: SubmitEvent & { target: HTMLFormElement }) => void,
 *   [attribute: string]: unknown,
 * }} Props
 * @typedef {{ tag: string, props: Props, children: (View | string)[] }} View
 * @typedef {View | string | number | boolean | null | undefined | Content[]} Content
 */

const SVG_TAGS = new Set(["svg", "path"]);
const LIVE_PROPERTIES = new Set(["value", "checked"]);

/** @type {WeakMap<Node, View>} */
const shown = new WeakMap();

/** @type {(content: Content) => (View | string)[]} */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  // What is absent keeps its place, so that its neighbours stay the same elements.
  if (content === null || content === undefined || typeof content === "boolean") return [""];
  return [typeof content === "number" ? String(content) : content];
}

/**
 * An element. The selector is a tag with any classes, as in `div.card.wide`.
 * @type {(selector: string, props?: Props | null, ...children: Content[]) => View}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children: flatten(children) };
}

/** @type {(element: HTMLElement, name: string, value: unknown) => void} */
function assign(element, name, value) {
  if (name.startsWith("on") || LIVE_PROPERTIES.has(name)) {
    Reflect.set(element, name, value ?? null);
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

/** @type {(element: HTMLElement, view: View, afterwards: (() => void)[]) => void} */
function update(element, view, afterwards) {
  const before = shown.get(element);
  const { key, style, drawn, ...props } = view.props;
  shown.set(element, view);
  // Children first: a `select` can only take the value of an option that it has.
  patch(element, view.children, afterwards);
  for (const name of Object.keys({ ...before?.props, ...props })) {
    const isOwn = name === "key" || name === "style" || name === "drawn";
    if (!isOwn && props[name] !== before?.props[name]) assign(element, name, props[name]);
  }
  for (const name of Object.keys({ ...before?.props.style, ...style })) {
    if (style?.[name] !== before?.props.style?.[name]) element.style.setProperty(name, style?.[name] ?? "");
  }
  if (drawn) afterwards.push(() => drawn(element, !before));
}

/** @type {(view: View | string) => Node} */
function create(view) {
  if (typeof view === "string") return new Text(view);
  return SVG_TAGS.has(view.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", view.tag)
    : document.createElement(view.tag);
}

/** @type {(parent: Node, views: (View | string)[], afterwards: (() => void)[]) => void} */
function patch(parent, views, afterwards) {
  const nodes = [...parent.childNodes];
  for (const [index, view] of views.entries()) {
    const old = nodes[index];
    const was = shown.get(old);
    const fits =
      typeof view === "string"
        ? old instanceof Text
        : was?.tag === view.tag && was.props.key === view.props.key;
    const node = fits ? old : create(view);
    if (typeof view !== "string") update(/** @type {HTMLElement} */ (node), view, afterwards);
    else if (node.nodeValue !== view) node.nodeValue = view;
    if (!old) parent.appendChild(node);
    else if (!fits) parent.replaceChild(node, old);
  }
  for (const surplus of nodes.slice(views.length)) surplus.remove();
}

/** @type {(root: Element, content: Content) => void} */
export function render(root, content) {
  /** @type {(() => void)[]} */
  const afterwards = [];
  patch(root, flatten(content), afterwards);
  for (const call of afterwards) call();
}
