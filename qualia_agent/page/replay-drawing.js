// Draws one moment of a past mission: the Atlas's picture of that time, with the trail and the cause.

import { circle, lineThrough, paint } from "./map-drawing.js";
import { palette } from "./palette.js";
import { sampleAt } from "./replay-data.js";

const FRESH_MS = 1600; // a parked robot's pose comes once a second
const TRAIL_BREAK_MS = 3000;
const [JUMP_M, JUMP_MPS] = [1, 3];
const [MARGIN_M, MIN_VIEW_M] = [4, 10];

/** What was known at a time. A stream that had gone silent gives nothing, and not its last value. */
export function momentAt(recording, window, ms) {
  const latest = (stream) => sampleAt(window[stream], ms)?.[1];
  const fresh = (stream) => {
    const [atMs, value] = sampleAt(window[stream], ms) ?? [];
    return ms - atMs <= FRESH_MS ? value : undefined;
  };
  const gap = recording.gapAt(ms);
  if (gap && gap.kind !== "thinned") return { gap, footprint: window.footprint, lastPose: sampleAt(recording.trail, ms)?.[1] };
  return {
    gap,
    footprint: window.footprint,
    lastPose: latest("pose") ?? sampleAt(recording.trail, ms)?.[1],
    ...Object.fromEntries(["pose", "scan", "moving", "requested", "guard", "measured"].map((name) => [name, fresh(name)])),
    ...Object.fromEntries(["plan", "lost", "site", "mission", "problems"].map((name) => [name, latest(name)])),
  };
}

export function paintMoment(context, { recording, map, moment, ms, cause }) {
  const { pose, lastPose, footprint, scan = [], moving = [], plan = [], lost, site } = moment;
  const pointsOf = (samples) => samples.map(([, { x, y }]) => [x, y]);
  const halves = stretchesOf(recording.trail).map((stretch) => {
    const next = stretch.findLastIndex(([atMs]) => atMs <= ms) + 1;
    const here = pose && next > 0 && next < stretch.length ? [[pose.x, pose.y]] : [];
    return { driven: [...pointsOf(stretch.slice(0, next)), ...here], ahead: pointsOf(stretch.slice(next)) };
  });
  const pen = paint(context, {
    map,
    trail: { stretches: halves.map(({ driven }) => driven) },
    scene: { robot: pose, footprint, scan, moving, plan, lost },
    site,
    mission: { order: recording.mission.order, status: moment.mission?.status },
  });

  for (const { ahead } of halves) pen.stroke(lineThrough(ahead), `${palette.trail}a0`, 1.5, [2, 4]);
  if (!pose && lastPose) {
    pen.stroke(circle([lastPose.x, lastPose.y], 9), palette.faint, 1.5, [3, 3]);
    pen.label("last seen", [lastPose.x, lastPose.y], 26, palette.faint);
  }
  if (cause?.pose) {
    const place = [cause.pose.x, cause.pose.y];
    pen.stroke(circle(place, 20), palette.bad, 2);
    pen.label(`${cause.is_sure ? "cause" : "maybe"}: ${cause.stage}`, place, -34, palette.bad);
  }
}

/** No line crosses a time with no pose, nor a jump of the pose. */
function stretchesOf(trail) {
  const stretches = [];
  trail.forEach(([ms, { x, y }], index) => {
    const [beforeMs, before] = trail[index - 1] ?? [-Infinity, { x, y }];
    const reachM = Math.max(JUMP_M, (JUMP_MPS * (ms - beforeMs)) / 1000);
    if (ms - beforeMs > TRAIL_BREAK_MS || Math.hypot(x - before.x, y - before.y) > reachM) stretches.push([]);
    stretches.at(-1).push(trail[index]);
  });
  return stretches;
}

/** The box for the camera to fit: the trail and the goal with some room around them, or else the map. */
export function extentOf({ trail, mission: { order } }, map, site) {
  const home = order.kind === "return_home" && { place: "home" };
  const goals = [order, home, order.waypoints].flat().map((waypoint) => site?.places[waypoint?.place] ?? waypoint);
  const points = [...trail.map(([, pose]) => pose), ...goals].filter((pose) => [pose?.x, pose?.y].every(Number.isFinite));
  if (trail.length === 0) return map?.known;
  const [[x, widthM], [y, heightM]] = ["x", "y"].map((axis) => {
    const [low, high] = points.reduce(([a, b], pose) => [Math.min(a, pose[axis]), Math.max(b, pose[axis])], [Infinity, -Infinity]);
    return [(low + high) / 2, Math.max(high - low + MARGIN_M, MIN_VIEW_M)];
  });
  return { x, y, widthM, heightM };
}
