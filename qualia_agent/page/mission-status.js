// A mission's status in a word or two, and its tone. The stored status alone can be too cheerful.

import { h } from "./dom.js";
import { state } from "./store.js";

const TONES = { running: "good", paused: "warn", failed: "bad", completed: "good" };

/** A view that uses it must list `armState` among its keys. */
export function statusOf({ status, stopping, skipped }) {
  const isHeld = state.armState && (state.armState.stopped || !state.armState.armed);
  if (stopping && ["queued", "running", "paused"].includes(status)) return { word: "stopping", tone: "warn" };
  if (status === "running" && isHeld) return { word: "held", tone: "warn" };
  if (status === "completed" && skipped > 0) return { word: `${skipped} skipped`, tone: "warn" };
  return { word: status, tone: TONES[status] ?? "idle" };
}

export function statusTag(mission) {
  const { word, tone } = statusOf(mission);
  return h(`span.tag.${tone}`, word);
}
