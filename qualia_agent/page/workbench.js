// The Workbench, below its missions: places, docks and zones, the fly prior's scale, evidence and saved maps.

import { asAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { autoRefresh } from "./feed.js";
import { duration, fixed, position, shortHash, size } from "./format.js";
import "./history.js";
import "./replay.js";
import { askToRemove } from "./site.js";
import { replace, set, state, view } from "./store.js";
import { adminAction, collapsible, gauge, listOr, titled } from "./widgets.js";

const RECENT = 3;

const panel = byId("workbench");
const slider = byId("dial"); // log2 of the scale, so that 1 is in the middle of 0.25 to 4

for (const path of ["evidence", "dial", "maps"]) autoRefresh(path, panel);

function siteRow(kind, name, note) {
  const isHome = kind === "places" && name === "home";
  const row = h("div.row", titled(name, note), !isHome && adminAction("Remove", () => askToRemove(kind, name)));
  return h("li", { "data-key": `${kind}/${name}` }, row);
}

const NOTES = {
  places: (pose) => `Place at ${position(pose)}`,
  docks: ({ pose, backwards }) => `Dock at ${position(pose)}${backwards ? ", entered backwards" : ""}`,
  zones: () => "Keep-out zone",
  slow_zones: (zone) => `Slow zone, ${zone.max_speed_mps} m/s`,
};

view(panel, ["site"], ({ site }) => {
  const rows = Object.entries(NOTES).flatMap(([kind, noteOf]) =>
    Object.entries(site?.[kind] ?? {}).map(([name, entry]) => siteRow(kind, name, noteOf(entry))),
  );
  fill(byId("site"), listOr(rows, "None yet"));
});

function showScale(scale) {
  slider.ariaValueText = `× ${fixed(scale, 2)}`;
  fill(byId("dial-value"), slider.ariaValueText);
}

view(panel, ["dial"], () => {
  if (!state.dial) return;
  slider.value = Math.log2(state.dial.scale);
  showScale(state.dial.scale);
});
slider.oninput = () => showScale(2 ** slider.value);
slider.onchange = async () => {
  const scale = Number((2 ** slider.value).toFixed(2));
  await asAdmin(async () => set("dial", await send("PUT", "dial", { scale })));
  replace("dial", state.dial); // reset the slider if the change was refused
};

function segmentRow(segment) {
  const length = duration((segment.end_ns - segment.start_ns) / 1e9);
  const thinned = segment.thinned ? ", thinned" : "";
  const note = `${length}${thinned} · ${size(segment.size_bytes)} · ${shortHash(segment.sha256)}`;
  const label = segment.expired ? "expired" : segment.pins.length > 0 && "pinned";
  const tag = label && h("span.tag", { title: segment.pins.join(", ") }, label);
  return h("li", h("div.row", titled(segment.name, note), tag));
}

view(panel, ["evidence"], ({ evidence }) => {
  if (!evidence) return;
  const { kept_bytes: kept, quota_bytes: quota, segments } = evidence;
  const rows = segments.map(segmentRow);
  fill(
    byId("evidence"),
    gauge("Stored", `${size(kept)} of ${size(quota)}`, kept / quota, "idle"),
    h("ul.list", listOr(rows.slice(0, RECENT), "No sealed segments yet")),
    collapsible(`${rows.length - RECENT} earlier`, rows.slice(RECENT)),
  );
});

view(panel, ["maps"], ({ maps = [] }) => {
  fill(byId("saved-maps"), listOr(maps.map((name) => h("li", name)), "None yet"));
});
