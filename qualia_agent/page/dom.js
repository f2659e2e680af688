// Building elements. Strings only ever become text nodes, so user text can never become markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);
export const isShown = (element) => !document.hidden && element.getClientRects().length > 0;

/** `h("p.faint", {title}, "text", child)`. False, null and "" leave a child or an attribute out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isSvg = tag === "svg" || tag === "path";
  const element = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const { onclick, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes);
  element.onclick = onclick;
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== false && value != null && value !== "";

/** Set a parent's children by DOM diffing, so that unchanged nodes keep their focus and clicks. */
export function fill(parent, ...children) {
  patch(parent, h("div", ...children));
}

function patch(shown, wanted) {
  const oldNodes = [...shown.childNodes];
  const newNodes = [...wanted.childNodes];
  newNodes.forEach((fresh, index) => {
    const old = oldNodes[index];
    if (!old) shown.append(fresh);
    else if (!isSameNode(old, fresh)) old.replaceWith(fresh);
    else if (old instanceof Element) update(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  oldNodes.slice(newNodes.length).forEach((old) => old.remove());
}

// A row with another `data-key` is replaced, so that a click begun on one row never activates another's button.
const isSameNode = (a, b) => a.nodeName === b.nodeName && a.dataset?.key === b.dataset?.key;

function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patch(old, fresh);
}
