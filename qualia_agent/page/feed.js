// Keeps the store up to date: the braid by polling, the rest by server-sent events or on demand.

import { call, sleep } from "./api.js";
import { isShown } from "./dom.js";
import { decodeCoverage, decodeMap } from "./map-image.js";
import { replace, set, state } from "./store.js";
import { follow, restartStream } from "./sse.js";

export const HISTORY = 120;
const POLL_MS = 1000;
const MAP_MS = 1500;
const REFRESH_MS = 4000;
const STALE_MS = 3500;

const resources = [];
const fetching = new Set();
let lastPulseAt = null;
let armResponseAt = -Infinity;

/** Keep `state[path]` equal to `GET /path` while any of these elements is visible. */
export function autoRefresh(path, ...elements) {
  resources.push({ path, elements, dueAt: 0 });
}

export function refreshAll() {
  for (const resource of resources) resource.dueAt = 0;
  refreshDue();
}

/** The response to stop, arm or disarm takes priority over a `pulse` event that was in flight. */
export function onArmResponse(armState) {
  armResponseAt = performance.now();
  set("armState", armState);
}

export async function startFeed() {
  resetRunState();
  await poll();
  follow({ braid: onEvent, pulse: onPulse, scene: onScene }, () => state.connection === "up");
  setInterval(showAge, POLL_MS);
  for (;;) {
    await sleep(POLL_MS);
    if (!document.hidden) await poll();
  }
}

async function poll() {
  try {
    const braid = await call("GET", "braid");
    if (state.braid && braid.session_id !== state.braid.session_id) resetRunState();
    if (state.connection !== "up") set("access", await call("GET", "access"));
    set("braid", braid);
    set("connection", "up");
    refreshDue();
  } catch (error) {
    set("connection", error.needsToken ? "locked" : "lost");
  }
  showAge();
}

function showAge() {
  const ageMs = lastPulseAt === null ? null : Date.now() - lastPulseAt;
  const isStale = ageMs !== null && (ageMs > STALE_MS || state.connection !== "up");
  set("staleS", isStale ? Math.max(Math.floor(ageMs / 1000), 0) : null);
}

function resetRunState() {
  for (const key of ["map", "trail", "coverage", "scene", "pulse", "river"]) replace(key, null);
  for (const key of ["history", "alerts"]) replace(key, []);
  restartStream();
}

function refreshDue() {
  if (state.connection !== "up") return;
  for (const resource of resources) {
    if (performance.now() < resource.dueAt || !resource.elements.some(isShown)) continue;
    const dueAt = (resource.dueAt = performance.now() + REFRESH_MS);
    call("GET", resource.path).then(
      (value) => resource.dueAt === dueAt && set(resource.path, value),
      () => {}, // keep the last value until the next refresh
    );
  }
}

function onEvent(event) {
  set("lastEvent", event.sequence);
}

function onPulse(pulse) {
  lastPulseAt = Date.now(); // not performance.now(), which stops while a laptop sleeps
  showAge();
  replace("pulse", pulse);
  replace("history", [...state.history, pulse].slice(-HISTORY));
  set("mission", pulse.mission);
  set("queue", pulse.queue);
  set("battery", pulse.battery);
  set("alerts", pulse.alerts);
  set("isLost", pulse.alerts.some(({ code }) => code === "lost"));
  const { armed, stopped, stop_reason, stopped_at } = pulse.drive;
  if (performance.now() - armResponseAt > POLL_MS) set("armState", { armed, stopped, stop_reason, stopped_at });
}

function onScene(scene) {
  // An agent that has just started has no pose yet, so keep the last one.
  set("scene", { ...scene, robot: scene.robot ?? state.scene?.robot });
  fetchIfNew("map", scene.map_revision, decodeMap);
  fetchIfNew("coverage", scene.coverage_revision, decodeCoverage);
  fetchIfNew("trail", scene.trail_revision);
}

async function fetchIfNew(path, revision, decode = () => ({})) {
  if (!revision || revision === state[path]?.revision || fetching.has(path)) return;
  fetching.add(path);
  const grid = await call("GET", path, { timeoutMs: 30_000 }).catch(() => null);
  try {
    if (grid) replace(path, { ...grid, ...(await decode(grid)) });
  } finally {
    setTimeout(() => fetching.delete(path), MAP_MS);
  }
}
