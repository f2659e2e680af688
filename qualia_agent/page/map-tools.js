// What a tap on the map does: send the robot, name a place, or add a corner to a keep-out zone.

import { toMap, toScreen } from "./camera.js";
import { askAdmin, asAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { position, sentence } from "./format.js";
import { start } from "./missions.js";
import { ask, dismiss, isAsking, notify } from "./dialogs.js";
import { set, state, view } from "./store.js";
import { action } from "./widgets.js";

const NEAR_PX = 12;
const NAME = { name: { label: "Name", maxlength: 64 } };
const PRESS = matchMedia("(pointer: coarse)").matches ? "Tap" : "Click";

export const sitePath = (kind, name) => `site/${kind}/${encodeURIComponent(name)}`;

export function useTool(pixel) {
  if (isAsking()) return dismiss();
  if (!state.map) return;
  const [x, y] = toMap(pixel).map((metres) => Number(metres.toFixed(2)));
  const isNear = (point) => {
    const [left, top] = toScreen(point);
    return Math.hypot(left - pixel[0], top - pixel[1]) < NEAR_PX;
  };
  if (state.tool === "go") {
    const [place] = Object.entries(state.site?.places ?? {}).find(([, m]) => isNear([m.x, m.y])) ?? [];
    asAdmin(() => go(place ? { place } : { x, y }));
  } else if (state.tool === "place") namePlace({ x, y });
  else if (state.draft.length >= 3 && isNear(state.draft[0])) nameZone();
  else set("draft", [...state.draft, [x, y]]);
}

async function go(spot) {
  // Otherwise a stray click would stay queued, and move the robot when it is next armed.
  if (!state.armState?.armed || state.armState.stopped) throw new Error("arm the robot first");
  await start({ kind: "goto", ...spot });
}

async function put(kind, name, body) {
  const { warnings, ...site } = await send("PUT", sitePath(kind, name), body);
  set("site", site);
  choose("go");
  if (warnings) notify(warnings.map(sentence).join(". "), "warn");
}

/** Asks first if the name is in use, by the agent's current site and not the page's copy. */
async function add(kind, name, body) {
  // These names cannot be part of a URL path, so the agent could not report the error.
  if (/^\.*$|\//.test(name)) throw new Error("a name cannot be only dots, or contain a slash");
  if (!Object.hasOwn((await send("GET", "site"))[kind], name)) return put(kind, name, body);
  const isZone = kind === "zones";
  ask({
    title: isZone ? `Replace the zone “${name}”?` : `Move the place “${name}”?`,
    text: isZone && "The robot will be free to drive where the old one is.",
    verb: isZone ? "Replace" : "Move",
    act: () => put(kind, name, body),
  });
}

function namePlace(spot) {
  set("draft", spot.x === undefined ? [] : [[spot.x, spot.y]]);
  askAdmin({
    title: "Name this place",
    text: spot.x === undefined ? "Where the robot stands." : `At ${position(spot)}.`,
    fields: NAME,
    verb: "Add place",
    act: ({ name }) => add("places", name, spot),
    onClose: () => set("draft", []),
  });
}

function nameZone() {
  askAdmin({
    title: "Name this keep-out zone",
    text: "The robot will plan around it, and the guard will treat it as a wall.",
    fields: NAME,
    verb: "Add zone",
    act: ({ name }) => add("zones", name, { polygon: state.draft }),
  });
}

function choose(tool) {
  byId("tools").querySelector(`[value=${tool}]`).checked = true;
  set("tool", tool);
  set("draft", []);
}

choose("go");
byId("tools").onchange = ({ target }) => choose(target.value);
byId("atlas").addEventListener("keydown", ({ key }) => key === "Escape" && set("draft", []));

view(byId("atlas"), ["tool", "draft"], ({ tool, draft }) => {
  const hints = {
    go: h("span", `${PRESS} the map to send the robot`),
    place: [h("span", `${PRESS} a spot to name it`), action("Where the robot is", () => namePlace({}))],
    zone: [
      h("span", `${PRESS} each corner of the zone`),
      draft.length > 0 && action("Undo", () => set("draft", draft.slice(0, -1))),
      draft.length >= 3 && h("button.small.primary", { onclick: nameZone }, "Finish"),
    ],
  };
  fill(byId("hint"), hints[tool]);
});
