// Which part of the map is on screen. Screen positions are CSS pixels from the canvas's corner.

import { replace } from "./store.js";

const [MIN_SCALE, MAX_SCALE, MAX_FITTED_SCALE] = [1, 400, 90];
const MARGIN = 0.05;

/** `scale` is in pixels per metre. `mode` is "fit", "follow" or, once it has been moved, "free". */
export const camera = { x: 0, y: 0, scale: 40, width: 0, height: 0, mode: "fit" };

export function adjust(change) {
  replace("camera", Object.assign(camera, change));
}

export const toScreen = ([x, y]) => [
  camera.width / 2 + (x - camera.x) * camera.scale,
  camera.height / 2 - (y - camera.y) * camera.scale,
];

export const toMap = ([left, top]) => [
  camera.x + (left - camera.width / 2) / camera.scale,
  camera.y - (top - camera.height / 2) / camera.scale,
];

export const middle = () => [camera.width / 2, camera.height / 2];

export function pan(right, down) {
  adjust({ x: camera.x - right / camera.scale, y: camera.y + down / camera.scale, mode: "free" });
}

/** The point under `about` stays where it is, unless the robot is being followed. */
export function zoom(factor, about = middle()) {
  const fixed = toMap(about);
  adjust({ scale: Math.min(Math.max(camera.scale * factor, MIN_SCALE), MAX_SCALE) });
  const [left, top] = toScreen(fixed);
  if (camera.mode !== "follow") pan(about[0] - left, about[1] - top);
}

/** Fit the growing map, or centre on the robot, according to the mode. It fits into the best of the `clear` areas. */
export function updateCamera(known, robot, clear = []) {
  if (camera.mode === "follow" && robot) Object.assign(camera, { x: robot.x, y: robot.y });
  if (camera.mode === "fit" && known) {
    const scaleIn = ({ width, height }) => Math.min(width / known.widthM, height / known.heightM);
    const [area = { x: 0, y: 0, width: camera.width, height: camera.height }] = clear.toSorted((a, b) => scaleIn(b) - scaleIn(a));
    const scale = Math.min(Math.max(scaleIn(area) * (1 - 2 * MARGIN), MIN_SCALE), MAX_FITTED_SCALE);
    const [right, down] = [area.x + (area.width - camera.width) / 2, area.y + (area.height - camera.height) / 2];
    Object.assign(camera, { x: known.x - right / scale, y: known.y + down / scale, scale });
  }
}

/** A round length in metres that is 40 to 100 pixels long. */
export function rulerM() {
  const decade = 10 ** Math.floor(Math.log10(40 / camera.scale));
  return [1, 2, 5, 10].map((step) => step * decade).find((m) => m * camera.scale >= 40) ?? decade;
}
