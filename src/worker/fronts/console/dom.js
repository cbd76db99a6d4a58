// Building and updating the page. A string only ever becomes a text node or an attribute's value.

const SVG = new Set(["svg", "rect", "polyline", "polygon", "line"]);
const HIDDEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/**
 * Spells out the characters with which a sandbox could hide or reorder text.
 * @param {string} text
 */
function visible(text) {
  return text.replace(HIDDEN, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (typeof child === "string") return child ? [new Text(visible(child))] : [];
  return child ? [child] : [];
}

/**
 * @param {string} kind A tag and its classes, such as "p.empty".
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : visible(String(value)));
    }
  }
  element.append(...nodes(children));
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Node} node */
function keyOf(node) {
  return `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;
}

/**
 * Makes an element hold `content`, and keeps the nodes that it can, with their focus and selection.
 * An element with a data-key is never reused for another key.
 * @param {Element} parent
 * @param {Child} content
 */
export function update(parent, content) {
  const wanted = nodes(content);
  const keys = new Set(wanted.map(keyOf));
  const spare = [...parent.childNodes];
  spare.filter((node) => !keys.has(keyOf(node))).forEach((node) => node.remove());
  wanted.forEach((fresh, index) => {
    const key = keyOf(fresh);
    const found = spare.findIndex((node) => keyOf(node) === key);
    const kept = found < 0 ? fresh : spare.splice(found, 1)[0];
    if (parent.childNodes[index] !== kept) parent.insertBefore(kept, parent.childNodes[index]);
    if (kept.isEqualNode(fresh)) return;
    if (kept instanceof Element && fresh instanceof Element) {
      for (const name of kept.getAttributeNames()) {
        if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
      }
      for (const { name, value } of fresh.attributes) kept.setAttribute(name, value);
      update(kept, [...fresh.childNodes]);
    } else {
      kept.nodeValue = fresh.nodeValue;
    }
  });
  spare.forEach((node) => node.remove());
}
