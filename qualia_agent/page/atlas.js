// The Atlas: the live map, its camera, and saving it.

import { adjust, updateCamera, camera, rulerM, toMap, zoom } from "./camera.js";
import { askAdmin, attempt, send } from "./commands.js";
import { byId, fill, h, isShown } from "./dom.js";
import { download } from "./download.js";
import { autoRefresh } from "./feed.js";
import { fixed, position } from "./format.js";
import { watchGestures } from "./gestures.js";
import { briefRow, openMissions } from "./missions.js";
import { paint } from "./map-drawing.js";
import { ask, notify } from "./dialogs.js";
import { set, state, view } from "./store.js";
import { useTool } from "./map-tools.js";
import { action } from "./widgets.js";

const MIN_CLEAR_PX = 80;

const canvas = byId("map");
const context = canvas.getContext("2d");
const overlays = [".over.top", ".over.bottom", "#camera"].map((selector) => byId("atlas").querySelector(selector));

autoRefresh("site", document.body);

/** Once it is hidden, it stays so until more is swept. */
const shownCoverage = () => (state.coverage?.revision === state.hiddenCoverage ? null : state.coverage);

new ResizeObserver(([{ contentRect: { width, height } }]) => {
  if (width && height) adjust({ width, height });
}).observe(canvas);

/** The rectangles of the canvas that no toolbar covers: beside the camera's buttons, and above them. */
function clearAreas() {
  const origin = canvas.getBoundingClientRect();
  const [above, below, buttons] = overlays.map((overlay) => overlay.getBoundingClientRect());
  const y = above.height ? above.bottom - origin.top : 0;
  const areas = [
    { x: 0, y, width: buttons.left - origin.left, height: below.top - origin.top - y },
    { x: 0, y, width: origin.width, height: Math.min(below.top, buttons.top) - origin.top - y },
  ];
  return areas.filter(({ width, height }) => Math.min(width, height) > MIN_CLEAR_PX);
}

// Not while corners are being drawn, since the map would move under the finger.
const overlayWatcher = new ResizeObserver(() => isShown(canvas) && !state.draft?.length && set("clearAreas", clearAreas()));
for (const element of [canvas, ...overlays]) overlayWatcher.observe(element);

view(canvas, ["map", "trail", "clearAreas", "coverage", "hiddenCoverage", "scene", "site", "mission", "draft", "camera"], ({ map, scene }) => {
  const [width, height] = [camera.width, camera.height].map((px) => Math.round(px * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  updateCamera(map?.known, scene?.robot, state.clearAreas);
  paint(context, { ...state, coverage: shownCoverage() });
});

view(canvas, ["map", "camera", "clearAreas", "isSaving"], ({ map, isSaving }) => {
  byId("no-map").hidden = Boolean(map);
  byId("download-map").disabled = !map;
  byId("save-map").disabled = !map || Boolean(isSaving);
  fill(byId("save-map"), isSaving ? "Saving…" : "Save");
  byId("ruler").style.setProperty("--length", `${rulerM() * camera.scale}px`);
  fill(byId("ruler"), `${Number(rulerM().toPrecision(1))} m`);
  fill(byId("mapped"), map && `${fixed(map.floorM2, 0)} m² mapped`);
  for (const mode of ["fit", "follow"]) byId(mode).ariaPressed = camera.mode === mode;
});

view(canvas, ["coverage", "hiddenCoverage", "site", "mission"], ({ site, mission }) => {
  const coverage = shownCoverage();
  const legend = byId("legend");
  legend.querySelector(".zone").hidden = Object.keys(site?.zones ?? {}).length === 0;
  legend.querySelector(".slow").hidden = Object.keys(site?.slow_zones ?? {}).length === 0;
  legend.querySelector(".swept").hidden = byId("swept").hidden = !coverage?.total_m2;
  if (!coverage) return;
  const share = Math.floor((100 * coverage.swept_m2) / coverage.total_m2);
  const isUnderWay = mission?.kind === "cover" && mission.status === "running";
  const hide = !isUnderWay && action("Hide", () => set("hiddenCoverage", coverage.revision));
  fill(byId("swept"), h("span", `${share}% of ${fixed(coverage.total_m2, 0)} m² swept`), hide);
});

view(canvas, ["mission", "queue", "armState"], () => {
  const open = openMissions(state);
  const isInHeader = open.length === 1 && open[0].status === "running";
  fill(byId("queue"), !isInHeader && open.map(briefRow));
});

watchGestures(canvas, {
  onTap: useTool,
  onHover(pixel) {
    const [x, y] = pixel ? toMap(pixel) : [];
    fill(byId("cursor"), pixel && position({ x, y }));
  },
});

byId("zoom-in").onclick = () => zoom(1.5);
byId("zoom-out").onclick = () => zoom(1 / 1.5);
byId("fit").onclick = () => adjust({ mode: "fit" });
byId("follow").onclick = () => adjust({ mode: camera.mode === "follow" ? "free" : "follow" });

byId("save-map").onclick = () =>
  askAdmin({
    title: "Save the map",
    text: ["It is stored on the robot, with its places, docks and zones, for ", h("code", "qualia up --map"), "."],
    fields: { name: { label: "Name", maxlength: 60 } },
    verb: "Save",
    busy: "Saving…",
    act: ({ name }) =>
      save(name, false).catch(async (error) => {
        if (error.status !== 409 || !(await send("GET", "maps")).includes(name)) throw error;
        ask({ title: `Replace the map “${name}”?`, verb: "Replace", busy: "Saving…", act: () => save(name, true) });
      }),
  });

async function save(name, force) {
  set("isSaving", true);
  await send("POST", "maps", { name, force }, { timeoutMs: 120_000 }).finally(() => set("isSaving", false));
  notify(`Saved the map as “${name}”`);
}

byId("download-map").onclick = () => attempt(() => download("map.zip"));
