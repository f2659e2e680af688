// The River: the braid's events, newest first.

import { byId, fill, h } from "./dom.js";
import { timestamp, shortHash, humanize } from "./format.js";
import { set, view } from "./store.js";
import { listOr } from "./widgets.js";

const TONES = new Map([
  ["mission_opened", "good"],
  ["promotion_accepted", "good"],
  ["promotion_rolled_back", "warn"],
  ["quarantined", "bad"],
]);

function detailOf([name, value]) {
  if (name === "sha256") return shortHash(String(value));
  return name === "generation" ? `generation ${value}` : value;
}

function row({ sequence, stamp_ns: stampNs, event: { event: tag, ...fields } }) {
  const tone = fields.outcome === "failed" ? "bad" : (TONES.get(tag) ?? "idle");
  const details = Object.entries(fields).map(detailOf).join(" · ");
  return h(
    "li",
    { "data-key": sequence },
    h("div.row", h(`span.grow.dot.${tone}`, humanize(tag), h("small", details)), h("time", timestamp(stampNs))),
  );
}

byId("river-filter").oninput = ({ target }) => set("filter", target.value);

view(byId("river"), ["events", "filter"], ({ events = [], filter = "" }) => {
  const words = filter.toLowerCase().split(/\s+/);
  const matching = events.filter(({ event }) => {
    const text = Object.entries(event).flat().join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  fill(byId("events"), listOr(matching.map(row), filter ? "No event matches" : "No events yet"));
});
