// A past mission's recording, fetched a window at a time around the moment that is shown.
// One request is under way at most, so that STOP always finds a free connection.

import { call, sleep } from "./api.js";
import { decodeMap } from "./map-image.js";

const WINDOW_MS = 10_000;
const OUTLINE_MS = 120_000;
const [WINDOWS_KEPT, MAPS_KEPT] = [12, 3];
const TIMEOUT_MS = 60_000;
const RETRY_MS = 3000;

/** The path of one of a mission's routes. Every run has an `explore-frontier`, so it names the run. */
export function routeOf({ id, run_id: run }, route = "", query = {}) {
  return `missions/${encodeURIComponent(id)}${route}?${new URLSearchParams({ ...(run && { run }), ...query })}`;
}

/** Of `[time, value]` samples, the last one up to a time. */
export const sampleAt = (samples, ms) => samples?.findLast(([at]) => at <= ms);

/** Least recently used entries go first. */
function keep(cache, key, value, limit) {
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > limit) cache.delete(cache.keys().next().value);
  return value;
}

export class Recording {
  #windows = new Map();
  #maps = new Map();
  #outlines = new Map();
  #closed = new AbortController();
  #isFetching = false;
  #wantedMs = 0;

  /** `[time, pose]` samples, spans of the guard's reasons, and gaps, as far as they have come. */
  trail = [];
  guard = [];
  gaps = [];
  error = "";

  /** `extent` is the answer of `GET /missions/{id}/replay`. */
  constructor(mission, extent, onChange) {
    Object.assign(this, { mission, fromMs: extent.from_ms, toMs: extent.to_ms, gaps: extent.gaps, onChange });
  }

  close() {
    this.#closed.abort();
  }

  /** The window that holds a time, if it has come, and the map of that time. What is missing is then fetched. */
  at(ms) {
    this.#wantedMs = ms;
    const number = this.#numberOf(ms, WINDOW_MS);
    const window = this.#windows.get(number);
    if (window) keep(this.#windows, number, window, WINDOWS_KEPT);
    const revision = this.#mapSampleAt(window, ms)?.[1];
    if (this.#maps.has(revision)) keep(this.#maps, revision, this.#maps.get(revision), MAPS_KEPT);
    this.#fetchAll();
    return { window, map: this.#maps.get(revision), isLoading: !window || Boolean(revision && !this.#maps.has(revision)) };
  }

  gapAt(ms) {
    return this.gaps.find((gap) => gap.from_ms <= ms && ms <= gap.to_ms);
  }

  /** The spans whose outline is still to come. */
  get unread() {
    return this.#unreadNumbers().map((number) => this.#spanOf(number, OUTLINE_MS));
  }

  #mapSampleAt = (window, ms) => sampleAt(window?.map, ms) ?? window?.map[0];
  #count = (lengthMs) => Math.max(Math.ceil((this.toMs - this.fromMs) / lengthMs), 1);
  #numberOf = (ms, lengthMs) => Math.min(Math.floor((ms - this.fromMs) / lengthMs), this.#count(lengthMs) - 1);
  #unreadNumbers = () => [...Array(this.#count(OUTLINE_MS)).keys()].filter((number) => !this.#outlines.has(number));

  #spanOf(number, lengthMs) {
    const fromMs = this.fromMs + number * lengthMs;
    return { from_ms: fromMs, to_ms: Math.min(fromMs + lengthMs, this.toMs) };
  }

  async #fetchAll() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    for (let job; !this.#closed.signal.aborted && (job = this.#nextJob()); ) {
      this.error = await job().then(() => "", ({ message }) => message);
      if (!this.#closed.signal.aborted) this.onChange();
      if (this.error) await sleep(RETRY_MS);
    }
    this.#isFetching = false;
  }

  /** What is on screen, then the outline here, the next window, and the rest of the outline from here outwards. */
  #nextJob() {
    const ms = this.#wantedMs;
    const [number, here] = [this.#numberOf(ms, WINDOW_MS), this.#numberOf(ms, OUTLINE_MS)];
    if (!this.#windows.has(number)) return () => this.#fetchWindow(number);
    const map = this.#mapSampleAt(this.#windows.get(number), ms);
    if (map && !this.#maps.has(map[1])) return () => this.#fetchMap(...map);
    if (!this.#outlines.has(here)) return () => this.#fetchOutline(here);
    if (number + 1 < this.#count(WINDOW_MS) && !this.#windows.has(number + 1)) return () => this.#fetchWindow(number + 1);
    const [nearest] = this.#unreadNumbers().sort((a, b) => Math.abs(a - here) - Math.abs(b - here));
    return nearest === undefined ? null : () => this.#fetchOutline(nearest);
  }

  async #get(route, query) {
    const control = new AbortController();
    const abort = () => control.abort();
    const timer = setTimeout(abort, TIMEOUT_MS);
    this.#closed.signal.addEventListener("abort", abort, { signal: control.signal });
    try {
      return await call("GET", routeOf(this.mission, `/replay/${route}`, query), { signal: control.signal });
    } finally {
      clearTimeout(timer);
      abort(); // which removes the listener
    }
  }

  async #fetchWindow(number) {
    const window = await this.#get("window", this.#spanOf(number, WINDOW_MS));
    keep(this.#windows, number, window, WINDOWS_KEPT);
    this.#addGaps(window.gaps);
  }

  async #fetchMap(atMs, revision) {
    const grid = await this.#get("map", { at_ms: atMs }).catch((error) => {
      if (error.status !== 404) throw error; // it may have expired since the window came
    });
    keep(this.#maps, revision, grid ? { ...grid, ...(await decodeMap(grid)) } : null, MAPS_KEPT);
  }

  async #fetchOutline(number) {
    const outline = await this.#get("outline", this.#spanOf(number, OUTLINE_MS));
    this.#outlines.set(number, outline);
    const inOrder = [...this.#outlines].sort(([a], [b]) => a - b).map(([, each]) => each);
    this.trail = inOrder.flatMap(({ trail }) => trail);
    this.guard = inOrder.flatMap(({ guard }) => guard);
    this.#addGaps(outline.gaps);
  }

  /** A changed segment is found only when it is read, and each answer has its own part of it. */
  #addGaps(found) {
    const merged = [];
    for (const gap of [...this.gaps, ...found].sort((a, b) => a.from_ms - b.from_ms)) {
      const same = merged.findLast((each) => each.kind === gap.kind && each.to_ms >= gap.from_ms);
      if (same) same.to_ms = Math.max(same.to_ms, gap.to_ms);
      else merged.push({ ...gap });
    }
    this.gaps = merged;
  }
}
