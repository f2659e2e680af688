// Keeps the store up with the agent: the braid by polling, the rest by the stream or on demand.

import { call, pause } from "./api.js";
import { isShown } from "./dom.js";
import { pictureOf } from "./map-image.js";
import { replace, set, state } from "./store.js";
import { follow, rewind } from "./sse.js";

export const HISTORY = 120;
const KEPT_EVENTS = 300;
const POLL_MS = 1000;
const MAP_MS = 1500;
const REFRESH_MS = 4000;
const STALE_MS = 3500;

const resources = [];
let heardAt = null;
let switchedAt = -Infinity;
let isFetchingMap = false;

/** Keep `state[path]` equal to `GET /path` while any of these elements is on show. */
export function keepFresh(path, ...elements) {
  resources.push({ path, elements, dueAt: 0 });
}

export function refreshAll() {
  for (const resource of resources) resource.dueAt = 0;
  refreshDue();
}

/** The answer to a switch is newer than a pulse that was already on its way. */
export function takeSwitches(switches) {
  switchedAt = performance.now();
  set("switches", switches);
}

export async function startFeed() {
  forgetRun();
  await poll();
  follow({ braid: takeEvent, pulse: takePulse, scene: takeScene }, () => state.link === "up");
  setInterval(showAge, POLL_MS);
  for (;;) {
    await pause(POLL_MS);
    if (!document.hidden) await poll();
  }
}

async function poll() {
  try {
    const braid = await call("GET", "braid");
    if (state.braid && braid.session_id !== state.braid.session_id) forgetRun();
    if (state.link !== "up") set("access", await call("GET", "access"));
    set("braid", braid);
    set("link", "up");
    refreshDue();
  } catch (error) {
    set("link", error.wantsToken ? "locked" : "away");
  }
  showAge();
}

function showAge() {
  const ageMs = heardAt === null ? null : Date.now() - heardAt;
  const isStale = ageMs !== null && (ageMs > STALE_MS || state.link !== "up");
  set("staleS", isStale ? Math.max(Math.floor(ageMs / 1000), 0) : null);
}

function forgetRun() {
  for (const key of ["map", "scene", "pulse"]) replace(key, null);
  for (const key of ["events", "history"]) replace(key, []);
  rewind();
}

function refreshDue() {
  if (state.link !== "up") return;
  for (const resource of resources) {
    if (performance.now() < resource.dueAt || !resource.elements.some(isShown)) continue;
    const dueAt = (resource.dueAt = performance.now() + REFRESH_MS);
    call("GET", resource.path).then(
      (value) => resource.dueAt === dueAt && set(resource.path, value),
      () => {}, // the last answer stays until the next round
    );
  }
}

function takeEvent(happening) {
  const earlier = state.events.filter(({ sequence }) => sequence < happening.sequence);
  replace("events", [happening, ...earlier].slice(0, KEPT_EVENTS));
}

function takePulse(pulse) {
  heardAt = Date.now(); // not performance.now(), which stands still while a laptop sleeps
  showAge();
  replace("pulse", pulse);
  replace("history", [...state.history, pulse].slice(-HISTORY));
  set("mission", pulse.mission);
  set("queue", pulse.queue);
  const { armed, stopped, stop_reason, stopped_at } = pulse.drive;
  if (performance.now() - switchedAt > POLL_MS) set("switches", { armed, stopped, stop_reason, stopped_at });
}

function takeScene(scene) {
  // An agent that has just started has yet to find the robot, so its last place stays.
  set("scene", { ...scene, robot: scene.robot ?? state.scene?.robot });
  const isNew = scene.map_revision && scene.map_revision !== state.map?.revision;
  if (isNew && !isFetchingMap) fetchMap();
}

async function fetchMap() {
  isFetchingMap = true;
  const map = await call("GET", "map", { patienceMs: 30_000 }).catch(() => null);
  try {
    if (map) replace("map", { ...map, ...(await pictureOf(map)) });
  } finally {
    setTimeout(() => (isFetchingMap = false), MAP_MS);
  }
}
