// The replay of a past mission, in place of the five parts. The header and STOP stay live above it.

import { call } from "./api.js";
import { adjust, camera, rulerM, updateCamera, zoom } from "./camera.js";
import { byId, fill, h } from "./dom.js";
import { refreshAll } from "./feed.js";
import { watchGestures } from "./gestures.js";
import { Recording, routeOf } from "./replay-data.js";
import { detailsOf, headingOf, noteOf, timeOf } from "./replay-details.js";
import { extentOf, momentAt, paintMoment } from "./replay-drawing.js";
import { wentWrong } from "./replay-record.js";
import { paintTimeline } from "./replay-timeline.js";
import { closeResults } from "./results.js";
import { replace, state, view } from "./store.js";

const SPEEDS = [1, 2, 4, 16];
const OPEN_MS = 120_000;
const AUDIT_TRIES = 5;
const ICONS = {
  back: "m14 6-6 6 6 6",
  play: "M8 5v14l11-7z",
  pause: "M8 5v14m8-14v14",
  in: "M5 12h14m-7-7v14",
  out: "M5 12h14",
  fit: "M4 9V4h5m6 0h5v5m0 6v5h-5m-6 0H4v-5",
  follow: "M12 6a6 6 0 1 0 .01 0M12 2v4m0 12v4M2 12h4m12 0h4",
};

const icon = (name) => h("svg", { viewBox: "0 0 24 24" }, h("path", { d: ICONS[name] }));
const iconButton = (name, label, onclick, more) => h("button", { onclick, "aria-label": label, title: label, ...more }, icon(name));

const canvas = h("canvas", { id: "replay-map", tabindex: 0, role: "application", "aria-label": "The map at that time. Arrow keys pan, and plus and minus zoom." });
const strip = h("canvas");
const slider = h("input", { type: "range", min: 0, step: "any", value: 0, "aria-label": "Time in the mission" });
const [heading, note, ruler, cameraButtons, playing, clock, speed, details] = [
  ...["div.row.grow", "p.note", "span.ruler", "div.over.bar.camera", "div.playing", "p.clock.grow", "div", "div.details"],
].map((selector) => h(selector));
const back = iconButton("back", "Close the replay", close);
const section = h(
  "section",
  { id: "replay", "aria-label": "Replay", tabindex: -1, hidden: true },
  h("div.row.heading", back, heading),
  h("div.stage", canvas, note, ruler, cameraButtons),
  h("div.transport", h("div.timeline", strip, slider), h("div.row", playing, clock, speed)),
  details,
);
note.role = "status";
byId("workbench").after(section);

/** What is open: its `hash`, the time `ms`, and as they come its `mission`, `recording` and `story`, or an `error`. */
let shown = null;
let atlas = null; // its camera, and what had the focus
let isOwnEntry = false; // of the browser's history

const redraw = () => replace("replay", shown);
const causeOf = ({ mission }) => (mission?.verdict?.at_ns ? mission.verdict : null);

function close() {
  if (isOwnEntry) return history.back();
  history.replaceState(null, "", location.pathname);
  followHash();
}

function followHash() {
  const query = new URLSearchParams(location.hash.slice(1));
  const wasOpen = Boolean(shown);
  shown?.recording?.close();
  shown = query.has("replay") ? { id: query.get("replay"), run_id: query.get("run"), ms: 0, speed: 1 } : null;
  section.hidden = !shown;
  document.body.classList.toggle("replaying", Boolean(shown));
  if (shown) {
    if (!wasOpen) atlas = { camera: { ...camera }, focus: document.activeElement };
    closeResults();
    adjust({ mode: "fit" });
    section.focus();
    if (state.connection === "up") load(shown);
  } else if (wasOpen) {
    isOwnEntry = false;
    adjust(atlas.camera);
    atlas.focus?.focus();
    refreshAll();
  }
  redraw();
}

async function load(opened) {
  Object.assign(opened, { isLoading: true, error: "" });
  try {
    opened.mission = await call("GET", routeOf(opened, "", { results: 0 }));
    redraw();
    const extent = await call("GET", routeOf(opened.mission, "/replay"), { timeoutMs: OPEN_MS });
    if (opened !== shown) return;
    opened.recording = new Recording(opened.mission, extent, redraw);
    opened.startedMs = extent.started_ms ?? extent.from_ms;
    seek(causeOf(opened) ? causeOf(opened).at_ns / 1e6 : opened.startedMs);
    opened.isMoved = false;
    if (opened.mission.verdict || wentWrong(opened.mission)) loadAudit(opened);
  } catch (error) {
    Object.assign(opened, { error: error.message, isLoading: Boolean(error.status) && !error.needsToken });
    redraw();
  }
}

/** If there is no audit yet, the agent makes one. */
async function loadAudit(opened) {
  opened.isAuditing = true;
  redraw();
  for (let tries = 0; opened === shown && tries < AUDIT_TRIES; tries++) {
    try {
      const { story, outcome, summary, cause } = await call("GET", routeOf(opened.mission, "/audit"), { timeoutMs: 60_000 });
      Object.assign(opened, { story, auditError: "" });
      opened.mission.verdict ??= { ...cause, outcome, text: summary, at_ns: cause?.start_ns };
      if (opened === shown && causeOf(opened) && !opened.isMoved) seek(causeOf(opened).at_ns / 1e6);
      break;
    } catch (error) {
      opened.auditError = error.message;
      if (error.status !== 503) break;
    }
  }
  opened.isAuditing = false;
  redraw();
}

function seek(ms) {
  if (!shown?.recording) return;
  const { fromMs, toMs } = shown.recording;
  Object.assign(shown, { ms: Math.min(Math.max(ms, fromMs), toMs), isMoved: true });
  redraw();
}

function pauseAt(ms) {
  shown.playback = null;
  seek(ms);
}

/** The time stands still while a window is on its way, and in a hidden tab. */
function playOrPause() {
  const opened = shown;
  if (!opened.recording) return;
  if (opened.playback) return pauseAt(opened.ms);
  const playback = (opened.playback = { lastMs: performance.now() });
  seek(opened.ms < opened.recording.toMs ? opened.ms : opened.recording.fromMs);
  requestAnimationFrame(function advance(nowMs) {
    if (opened !== shown || opened.playback !== playback) return;
    const stepMs = Math.min(Math.max(nowMs - playback.lastMs, 0), 250) * opened.speed;
    playback.lastMs = nowMs;
    if (!opened.recording.at(opened.ms).isLoading) seek(opened.ms + stepMs);
    if (opened.ms >= opened.recording.toMs) pauseAt(opened.ms);
    else requestAnimationFrame(advance);
  });
}

function nextSpeed() {
  shown.speed = SPEEDS[(SPEEDS.indexOf(shown.speed) + 1) % SPEEDS.length];
  redraw();
}

addEventListener("hashchange", () => {
  isOwnEntry = !shown;
  followHash();
});
view(section, ["connection"], ({ connection }) => connection === "up" && !shown.isLoading && load(shown));

slider.oninput = () => shown.recording && pauseAt(shown.recording.fromMs + 1000 * slider.valueAsNumber);
watchGestures(canvas, { onTap() {}, onHover() {} });
new ResizeObserver(([{ contentRect: { width, height } }]) => width && height && adjust({ width, height })).observe(canvas);

addEventListener("keydown", (event) => {
  const { key, target, shiftKey, ctrlKey, metaKey, altKey, defaultPrevented } = event;
  if (!shown || defaultPrevented || ctrlKey || metaKey || altKey || target.closest("dialog")) return;
  const by = (seconds) => () => pauseAt(shown.ms + 1000 * seconds);
  const stepS = shiftKey ? 0.1 : 1;
  const act = {
    Escape: close,
    " ": !target.matches("button") && playOrPause,
    ArrowLeft: by(-stepS),
    ArrowRight: by(stepS),
    ArrowDown: target === slider && by(-stepS),
    ArrowUp: target === slider && by(stepS),
    PageDown: by(-10),
    PageUp: by(10),
    Home: by(-Infinity),
    End: by(Infinity),
    c: causeOf(shown) && (() => pauseAt(causeOf(shown).at_ns / 1e6)),
  }[key];
  if (!act) return;
  event.preventDefault();
  act();
});

view(section, ["replay", "camera", "downloads"], () => {
  const { recording, ms, playback } = shown;
  const { window, map, isLoading } = recording?.at(ms) ?? { isLoading: true };
  // The last picture stays, dimmed, until the next has come. Its readings do not.
  const moment = window && momentAt(recording, window, ms);
  if (!isLoading) shown.picture = { recording, moment, ms, map: map ?? (moment.gap && shown.picture?.map) };
  section.ariaBusy = isLoading && !shown.error;
  drawMap(shown.picture);
  fill(heading, headingOf(shown));
  fill(note, noteOf(shown, moment, isLoading, map));
  fill(details, detailsOf(shown, moment, { seek: pauseAt, audit: () => loadAudit(shown) }));
  fill(playing, iconButton(playback ? "pause" : "play", playback ? "Pause" : "Play", playOrPause, { disabled: !recording }));
  fill(speed, h("button.small", { onclick: nextSpeed, title: "Playback speed", disabled: !recording }, `${shown.speed}×`));
  fill(clock, recording && timeOf(shown));
  slider.disabled = !recording;
  if (!recording) return strip.getContext("2d").reset();
  slider.max = (recording.toMs - recording.fromMs) / 1000;
  slider.value = (ms - recording.fromMs) / 1000;
  slider.ariaValueText = clock.textContent;
  paintTimeline(strip, shown, causeOf(shown));
});

function drawMap(picture) {
  const context = canvas.getContext("2d");
  const [width, height] = [camera.width, camera.height].map((px) => Math.round(px * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, camera.width, camera.height);
  ruler.hidden = cameraButtons.hidden = !picture;
  if (!picture) return;
  const { recording, map, moment } = picture;
  updateCamera(extentOf(recording, map, moment.site), moment.pose ?? moment.lastPose);
  paintMoment(context, { ...picture, cause: causeOf(shown) });
  ruler.style.setProperty("--length", `${rulerM() * camera.scale}px`);
  fill(ruler, `${Number(rulerM().toPrecision(1))} m`);
  const mode = (name, label, next) => iconButton(name, label, () => adjust({ mode: next }), { "aria-pressed": String(camera.mode === name) });
  fill(
    cameraButtons,
    iconButton("in", "Zoom in", () => zoom(1.5)),
    iconButton("out", "Zoom out", () => zoom(1 / 1.5)),
    mode("fit", "Fit the mission", "fit"),
    mode("follow", "Follow the robot", camera.mode === "follow" ? "free" : "follow"),
  );
}

followHash();
