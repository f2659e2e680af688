// Draws the Atlas on its canvas, back to front.

import { camera, rulerM, toMap, toScreen } from "./camera.js";
import { FONT, palette } from "./palette.js";

const MIN_ROBOT_PX = 7;
const MIN_MOVING_PX = 4;
const FORECAST_S = 1;
const DOCK_PX = 9;
const [LABEL_PX, MARK_PX] = [18, 6];
const MAX_LABEL_SHARE = 0.3; // of the canvas's width

const pointOf = ({ x, y }) => [x, y];

/** Returns its pen, whose further labels keep clear of those that it drew. */
export function paint(context, { map, trail, coverage, scene, site, mission, draft }) {
  const pen = new Pen(context);
  context.clearRect(0, 0, camera.width, camera.height);
  paintGrid(pen);
  if (map) paintMap(pen, map, coverage);
  if (trail) paintTrail(pen, trail);
  const marks = [scene?.robot, ...Object.values(site?.places ?? {}), ...Object.values(site?.docks ?? {}).map(({ pose }) => pose)];
  for (const mark of marks.filter(Boolean)) pen.keepClear(pointOf(mark));
  for (const [name, zone] of Object.entries(site?.slow_zones ?? {})) {
    paintZone(pen, `${name} · ${zone.max_speed_mps} m/s`, zone, palette.slow);
  }
  for (const zone of Object.entries(site?.zones ?? {})) paintZone(pen, ...zone, palette.bad);
  if (scene?.robot) paintScan(pen, scene);
  for (const obstacle of scene?.moving ?? []) paintMoving(pen, obstacle);
  if (["running", "paused"].includes(mission?.status)) paintRoute(pen, mission.order, scene, site);
  for (const place of Object.entries(site?.places ?? {})) paintPlace(pen, ...place);
  for (const dock of Object.entries(site?.docks ?? {})) paintDock(pen, ...dock);
  if (scene?.robot) paintRobot(pen, scene);
  if (draft?.length) paintDraft(pen, draft);
  return pen;
}

function paintGrid(pen) {
  const step = rulerM();
  const [[left, top], [right, bottom]] = [toMap([0, 0]), toMap([camera.width, camera.height])];
  const points = [];
  for (let x = Math.ceil(left / step) * step; x < right; x += step) {
    for (let y = Math.ceil(bottom / step) * step; y < top; y += step) points.push([x, y]);
  }
  pen.dots(points, 2, palette.line);
}

function paintMap(pen, map, coverage) {
  const { resolution_m: cellM, frontiers = [] } = map;
  const cellPx = cellM * camera.scale;
  pen.picture(map, 1);
  if (coverage) pen.picture(coverage, 0.6);
  pen.dots(frontiers, Math.min(Math.max(1.6 * cellPx, 2), 4), palette.frontier);
}

function paintTrail(pen, { stretches }) {
  for (const stretch of stretches) pen.stroke(lineThrough(stretch), palette.trail, 1.5);
}

function paintZone(pen, name, { rings }, colour) {
  const outline = new Path2D();
  for (const ring of rings) outline.addPath(ringThrough(ring.map(pointOf)));
  pen.fill(outline, `${colour}28`);
  pen.stroke(outline, colour, 1.5, [5, 4]);
  const mean = (axis) => rings[0].reduce((sum, pose) => sum + pose[axis], 0) / rings[0].length;
  pen.label(name, [mean("x"), mean("y")], 0, colour);
}

function paintScan(pen, { robot, scan }) {
  // A wedge for each pair of neighbouring hits. A gap between bearings stays unfilled.
  const bearing = ([x, y]) => Math.atan2(y - robot.y, x - robot.x);
  const polygon = scan.flatMap((hit, index) => {
    const turn = bearing(scan[(index + 1) % scan.length]) - bearing(hit);
    return Math.cos(turn) > 0.995 ? [hit] : [hit, pointOf(robot)];
  });
  const centre = toScreen(pointOf(robot));
  const glow = pen.context.createRadialGradient(...centre, 0, ...centre, 7 * camera.scale);
  glow.addColorStop(0, `${palette.warn}38`);
  glow.addColorStop(1, `${palette.warn}08`);
  pen.fill(ringThrough(polygon), glow);
  pen.dots(scan, 2.5, palette.warn);
}

// A disc, an arrow to where it will be, and round that point two standard deviations.
function paintMoving(pen, { position, velocity_mps: [vx, vy], radius_m: radiusM, ...sigmas }) {
  const forecast = [position[0] + vx * FORECAST_S, position[1] + vy * FORECAST_S];
  const sigmaM = Math.hypot(sigmas.position_sigma_m, sigmas.velocity_sigma_mps * FORECAST_S);
  pen.fill(circle(forecast, 2 * sigmaM * camera.scale), `${palette.moving}1c`);
  const body = circle(position, Math.max(radiusM * camera.scale, MIN_MOVING_PX));
  pen.fill(body, `${palette.moving}60`);
  pen.stroke(body, palette.moving, 1.5);
  const lengthPx = Math.hypot(vx, vy) * FORECAST_S * camera.scale;
  if (lengthPx < 2 * MIN_MOVING_PX) return;
  const [dx, dy] = [vx, vy].map((part) => (part * FORECAST_S * 6) / lengthPx);
  const barb = (side) => [forecast[0] - dx - 0.6 * side * dy, forecast[1] - dy + 0.6 * side * dx];
  pen.stroke(lineThrough([position, forecast, barb(1), forecast, barb(-1)]), palette.moving, 1.5);
}

function paintRoute(pen, order, scene, site) {
  const plan = scene?.plan ?? [];
  pen.stroke(lineThrough(plan), palette.good, 2.5);
  const isArea = Array.isArray(order.area) && order.area.every(Array.isArray);
  if (isArea) pen.stroke(ringThrough(order.area), palette.good, 1.5, [5, 4]);
  // The order's fields depend on its kind, which may be a plug-in.
  const poses = [order, order.waypoints].flat().map((waypoint) => site?.places[waypoint?.place] ?? waypoint);
  const goals = poses.filter((pose) => [pose?.x, pose?.y].every(Number.isFinite)).map(pointOf);
  for (const goal of goals.length ? goals : plan.slice(-1)) {
    pen.fill(circle(goal, 3), palette.good);
    pen.stroke(circle(goal, 8), palette.good, 1.5);
  }
}

function paintPlace(pen, name, pose) {
  pen.fill(circle(pointOf(pose), 4), palette.background);
  pen.stroke(circle(pointOf(pose), 4), palette.text, 2);
  pen.label(name, pointOf(pose), -17, palette.text);
}

// What the lidar learned of it, and a bolt where the robot stands. Home is often there too, with its label above.
function paintDock(pen, name, { pose, shape }) {
  const [cos, sin] = [Math.cos(pose.yaw), Math.sin(pose.yaw)];
  pen.dots(shape.map(([x, y]) => [pose.x + cos * x - sin * y, pose.y + sin * x + cos * y]), 2.5, palette.dock);
  const bolt = [[0.15, 0.7], [-0.45, -0.1], [-0.05, -0.1], [-0.15, -0.7], [0.45, 0.1], [0.05, 0.1]];
  const sizeM = DOCK_PX / camera.scale;
  pen.fill(circle(pointOf(pose), DOCK_PX), palette.dock);
  pen.fill(ringThrough(bolt.map(([x, y]) => [pose.x + x * sizeM, pose.y + y * sizeM])), palette.background);
  pen.label(name, pointOf(pose), 22, palette.dock);
}

function paintRobot(pen, { robot, footprint, lost }) {
  const radiusM = Math.max(...footprint.map((corner) => Math.hypot(...corner)));
  const magnification = Math.max(MIN_ROBOT_PX / (radiusM * camera.scale), 1);
  const [cos, sin] = [magnification * Math.cos(robot.yaw), magnification * Math.sin(robot.yaw)];
  const toMapFrame = ([x, y]) => [robot.x + cos * x - sin * y, robot.y + sin * x + cos * y];
  const colour = lost ? palette.bad : palette.good;
  const arrow = [[0.75, 0], [-0.5, 0.5], [-0.2, 0], [-0.5, -0.5]];
  pen.fill(circle(pointOf(robot), magnification * radiusM * camera.scale + 7), `${colour}38`);
  pen.fill(ringThrough(footprint.map(toMapFrame)), colour);
  pen.fill(ringThrough(arrow.map(([x, y]) => toMapFrame([x * radiusM, y * radiusM]))), palette.background);
  if (lost) pen.label("lost", pointOf(robot), 26, colour);
}

function paintDraft(pen, corners) {
  pen.fill(ringThrough(corners), `${palette.text}20`);
  pen.stroke(lineThrough(corners), palette.text, 1.5, [5, 4]);
  corners.forEach((corner, index) => pen.fill(circle(corner, index ? 3 : 6), palette.text));
}

export function lineThrough(points) {
  const path = new Path2D();
  for (const point of points) path.lineTo(...toScreen(point));
  return path;
}

function ringThrough(points) {
  const path = lineThrough(points);
  path.closePath();
  return path;
}

export function circle(point, radiusPx) {
  const path = new Path2D();
  path.arc(...toScreen(point), radiusPx, 0, 2 * Math.PI);
  return path;
}

class Pen {
  #taken = [];

  constructor(context) {
    this.context = Object.assign(context, { lineJoin: "round", font: FONT });
    Object.assign(context, { textAlign: "center", textBaseline: "middle" });
  }

  fill(path, fillStyle) {
    Object.assign(this.context, { fillStyle }).fill(path, "evenodd");
  }

  stroke(path, strokeStyle, lineWidth, dashes = []) {
    this.context.setLineDash(dashes);
    Object.assign(this.context, { strokeStyle, lineWidth }).stroke(path);
  }

  picture({ picture, origin, width, height, resolution_m: cellM }, opacity) {
    const cellPx = cellM * camera.scale;
    const corner = toScreen([origin[0], origin[1] + height * cellM]);
    Object.assign(this.context, { imageSmoothingEnabled: cellPx < 4, globalAlpha: opacity });
    this.context.drawImage(picture, ...corner, width * cellPx, height * cellPx);
    this.context.globalAlpha = 1;
  }

  dots(points, sizePx, fillStyle) {
    this.context.fillStyle = fillStyle;
    for (const [left, top] of points.map(toScreen)) {
      this.context.fillRect(left - sizePx / 2, top - sizePx / 2, sizePx, sizePx);
    }
  }

  /** No label will cover this point. */
  keepClear(point) {
    const [x, y] = toScreen(point);
    if (isOnCanvas(x, y)) this.#taken.push({ x, y, width: 2 * MARK_PX, height: 2 * MARK_PX });
  }

  /** At `downPx` from the point or else on another side of it. With no free side it is left out, until zoomed in. */
  label(whole, point, downPx, fillStyle) {
    const [left, top] = toScreen(point);
    if (!isOnCanvas(left, top)) return;
    const text = this.#shortened(whole);
    const width = this.context.measureText(text).width + 10;
    const aside = width / 2 + 2 * MARK_PX;
    const box = [[0, downPx], [0, -downPx || LABEL_PX], [aside, 0], [-aside, 0]]
      .map(([right, down]) => ({ x: clamp(left + right, width / 2, camera.width - width / 2), y: top + down, width, height: LABEL_PX }))
      .find((each) => !this.#taken.some((other) => overlap(each, other)));
    if (!box) return;
    this.#taken.push(box);
    const background = new Path2D();
    background.roundRect(box.x - width / 2, box.y - LABEL_PX / 2, width, LABEL_PX, 5);
    this.fill(background, `${palette.background}c8`);
    Object.assign(this.context, { fillStyle }).fillText(text, box.x, box.y + 0.5);
  }

  #shortened(text) {
    const share = (MAX_LABEL_SHARE * camera.width) / this.context.measureText(text).width;
    const letters = [...text];
    return share >= 1 ? text : `${letters.slice(0, Math.floor(share * letters.length) - 1).join("").trimEnd()}…`;
  }
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const isOnCanvas = (x, y) => x >= 0 && x <= camera.width && y >= 0 && y <= camera.height;
const overlap = (a, b) => 2 * Math.abs(a.x - b.x) < a.width + b.width && 2 * Math.abs(a.y - b.y) < a.height + b.height;
