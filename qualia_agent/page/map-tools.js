// What a tap on the map does: send the robot, name a place, or add a corner to a zone or to an area to cover.

import { askForToken, isAdmin } from "./auth.js";
import { toMap, toScreen } from "./camera.js";
import { askAdmin, asAdmin } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { position } from "./format.js";
import { start } from "./missions.js";
import { dismiss, isAsking } from "./dialogs.js";
import { addToSite, NAME } from "./site.js";
import { closeResults } from "./results.js";
import { set, state, view } from "./store.js";
import { action } from "./widgets.js";

const NEAR_PX = 12;
const WIDTH_KEY = "qualia-tool-width";
const PRESS = matchMedia("(pointer: coarse)").matches ? "Tap" : "Click";

const FINISHES = { zone: nameZone, slow: nameSlowZone, cover: () => askToCover(state.draft) };

export function useTool(pixel) {
  if (closeResults() || isAsking()) return dismiss();
  if (!state.map) return;
  const [x, y] = toMap(pixel).map((metres) => Number(metres.toFixed(2)));
  const isNear = (point) => {
    const [left, top] = toScreen(point);
    return Math.hypot(left - pixel[0], top - pixel[1]) < NEAR_PX;
  };
  if (state.tool === "go") {
    const [place] = Object.entries(state.site?.places ?? {}).find(([, m]) => isNear([m.x, m.y])) ?? [];
    const [dock] = Object.entries(state.site?.docks ?? {}).find(([, { pose }]) => isNear([pose.x, pose.y])) ?? [];
    asAdmin(() => go(dock ? { kind: "dock", dock } : place ? { place } : { x, y }));
  } else if (!isAdmin()) askForToken();
  else if (state.tool === "place") namePlace({ x, y });
  else if (state.draft.length >= 3 && isNear(state.draft[0])) FINISHES[state.tool]();
  else set("draft", [...state.draft, [x, y]]);
}

async function go(order) {
  // Otherwise a stray click would stay queued, and move the robot when it is next armed.
  if (!state.armState?.armed || state.armState.stopped) throw new Error("arm the robot first");
  await start({ kind: "goto", ...order });
}

const add = (kind, name, body) => addToSite(kind, name, body, () => choose("go"));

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

function nameSlowZone() {
  const half = (state.pulse?.drive.max_speed_mps ?? 0.5) / 2;
  const speed = { type: "number", inputmode: "decimal", min: 0.05, max: 10, step: "any" };
  askAdmin({
    title: "Name this slow zone",
    text: "The robot will slow down before it enters, even when driven by hand.",
    fields: { ...NAME, speed: { label: "Speed limit, in m/s", ...speed, value: Math.max(half, 0.05).toFixed(2) } },
    verb: "Add zone",
    act: ({ name, speed }) => add("slow_zones", name, { polygon: state.draft, max_speed_mps: Number(speed) }),
  });
}

/** With no area, the whole map. */
export function askToCover(area) {
  const width = { type: "number", inputmode: "decimal", min: 0.1, max: 2, step: "any", required: false };
  const placeholder = "The robot’s own width";
  askAdmin({
    title: area ? "Cover this area" : "Cover the whole map",
    text: "The robot will sweep all the floor that it can reach." + (area ? "" : " The map’s Cover tool draws an area."),
    fields: { width: { label: "Tool width, in m", ...width, placeholder, value: localStorage.getItem(WIDTH_KEY) } },
    verb: "Start",
    async act({ width }) {
      await start({ kind: "cover", area, width_m: width ? Number(width) : undefined });
      localStorage.setItem(WIDTH_KEY, width);
      choose("go");
    },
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

function goHint({ armState, isLost, pulse }) {
  if (pulse?.source === "player") return "A replay has no robot to send";
  if (armState && (armState.stopped || !armState.armed)) return "Arm the robot to send it";
  return isLost ? "Lost: a goal waits until it is found" : `${PRESS} the map to send the robot`;
}

view(byId("atlas"), ["tool", "draft", "access", "armState", "isLost"], ({ tool, draft, access }) => {
  if (access && !isAdmin()) return fill(byId("hint"), h("span", "Unlock to send the robot"));
  const drawing = (noun) => [
    h("span", `${PRESS} each corner of the ${noun}`),
    draft.length > 0 && action("Undo", () => set("draft", draft.slice(0, -1))),
    draft.length >= 3 && h("button.small.primary", { onclick: FINISHES[tool] }, "Finish"),
  ];
  const hints = {
    go: h("span", goHint(state)),
    place: [h("span", `${PRESS} a spot to name it`), action("Where the robot is", () => namePlace({}))],
    zone: drawing("zone"),
    slow: drawing("slow zone"),
    cover: [drawing("area"), draft.length === 0 && action("Whole map", () => askToCover())],
  };
  fill(byId("hint"), hints[tool]);
});
