// Small components that several parts use.

import { h } from "./dom.js";

export const pairs = (fields) =>
  Object.entries(fields).map(([name, value]) => [h("dt", name), h("dd", { title: value }, value)]);

export const titled = (title, note) => h("span.grow", h("bdi", title), note && h("small", note));

export const action = (label, onclick) => h("button.small", { onclick, "data-key": label }, label);

/** It is dimmed for someone who may only view. */
export const adminAction = (label, onclick) => h("button.small.admin", { onclick, "data-key": label }, label);

export const listOr = (items, emptyText) => (items.length ? items : h("li.faint", emptyText));

export const gauge = (name, value, fraction, tone = fraction > 0.9 ? "warn" : "idle") =>
  h(
    "div.gauge",
    h("div.row", h("span.grow", name), h("span.faint", value)),
    h(`progress.${tone}`, { value: fraction.toFixed(2), "aria-label": name }),
  );

export const collapsible = (summary, items) =>
  items.length > 0 && h("details", h("summary", summary), h("ul.list", items));
