// The page's state. A view is redrawn only when it is visible and a key that it reads has changed.

import { isShown } from "./dom.js";

export const state = {};

const views = [];
const lastJson = new Map();
let frame = 0;

/** Store JSON data, unless it equals the current value. */
export function set(key, value) {
  const json = JSON.stringify(value);
  if (json !== lastJson.get(key)) replace(key, value);
  lastJson.set(key, json);
}

/** Store a value without comparing it. */
export function replace(key, value) {
  state[key] = value;
  lastJson.delete(key);
  for (const each of views) each.isDirty ||= each.keys.includes(key);
  drawSoon();
}

export function view(element, keys, draw) {
  views.push({ element, keys, draw, isDirty: true });
  drawSoon();
}

export function drawSoon() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    for (const each of views.filter(({ isDirty, element }) => isDirty && isShown(element))) {
      each.isDirty = false;
      each.draw(state);
    }
  });
}
