// The strip under the replay's slider: the guard's reasons, the gaps and the cause, along the mission's time.

import { palette } from "./palette.js";

const [TRACK_TOP_PX, TRACK_PX] = [14, 16];
const MIN_SPAN_PX = 2;
const HATCH_PX = 6;

/** The guard's codes that begin so only lower the speed. The others refuse a command, or all motion. */
export const guardTone = (code) => (/^(slow|sideways)/.test(code) ? "slow" : "warn");

export function paintTimeline(canvas, { recording, startedMs }, cause) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const xOf = (ms) => (width * (ms - recording.fromMs)) / Math.max(recording.toMs - recording.fromMs, 1);
  const boxOf = (span) => [xOf(span.from_ms), TRACK_TOP_PX, Math.max(xOf(span.to_ms) - xOf(span.from_ms), MIN_SPAN_PX), TRACK_PX];
  const fill = (span, fillStyle) => Object.assign(context, { fillStyle }).fillRect(...boxOf(span));

  context.save();
  context.roundRect(0, TRACK_TOP_PX, width, TRACK_PX, 4);
  context.clip();
  fill({ from_ms: recording.fromMs, to_ms: recording.toMs }, palette["to-do"]);
  for (const span of [{ from_ms: recording.fromMs, to_ms: startedMs }, ...recording.unread]) fill(span, palette.floor);
  for (const span of recording.guard) fill(span, palette[guardTone(span.code)]);
  for (const gap of recording.gaps) {
    if (gap.kind !== "thinned") fill(gap, palette.background);
    hatch(context, boxOf(gap), gap.kind === "thinned" ? palette.background : palette.faint);
  }
  context.restore();
  if (cause) paintFlag(context, Math.min(Math.max(xOf(cause.at_ns / 1e6), 1), width - 1));
}

function hatch(context, [left, top, width, height], strokeStyle) {
  context.save();
  context.beginPath();
  context.rect(left, top, width, height);
  context.clip();
  context.beginPath();
  for (let x = left - (left % HATCH_PX) - 3 * HATCH_PX; x < left + width; x += HATCH_PX) {
    context.moveTo(x, top + height);
    context.lineTo(x + height, top);
  }
  Object.assign(context, { strokeStyle }).stroke();
  context.restore();
}

function paintFlag(context, x) {
  context.fillStyle = palette.bad;
  context.fillRect(x - 1, 8, 2, TRACK_TOP_PX + TRACK_PX - 8);
  context.fill(new Path2D(`M${x - 6} 2h12l-6 9z`));
}
