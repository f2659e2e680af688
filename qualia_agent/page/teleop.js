// Hold-to-drive. Each command is dated on the agent's clock, and dies 300 ms after it was sent.

import { askForToken, checkAccess, isAdmin } from "./auth.js";
import { call } from "./api.js";
import { byId } from "./dom.js";
import { notify } from "./dialogs.js";
import { state } from "./store.js";

const REPEAT_MS = 100;
const MAX_UNANSWERED = 2; // more would only arrive late, and take STOP's connection
const PATIENCE = { patienceMs: 1000 };
const KEYS = {
  ArrowUp: "forward", ArrowLeft: "left", ArrowDown: "back", ArrowRight: "right",
  KeyW: "forward", KeyA: "left", KeyS: "back", KeyD: "right",
};

const pad = byId("pad");
const held = new Map(); // from a pointer's id or a key's code to its way
let repeating = 0;
let unanswered = 0;
let aheadMs = null; // the agent's clock less ours. A slow answer makes it too low, which is safe

function hold(holder, way) {
  if (!isAdmin()) return askForToken();
  if (!held.size) {
    aheadMs = null;
    repeating = setInterval(transmit, REPEAT_MS);
  }
  held.set(holder, way);
  showAndTransmit();
}

function release(holder) {
  if (!held.delete(holder)) return;
  if (!held.size) clearInterval(repeating);
  showAndTransmit();
}

export function letGo() {
  const [last] = held.keys();
  for (const holder of held.keys()) if (holder !== last) held.delete(holder);
  release(last);
}

const isHeld = (way) => [...held.values()].includes(way);

function showAndTransmit() {
  for (const button of pad.children) button.classList.toggle("held", isHeld(button.dataset.way));
  transmit();
}

function command() {
  const throttle = byId("throttle").valueAsNumber;
  const { max_speed_mps: speed = 0, max_turn_radps: turn = 0 } = state.pulse?.drive ?? {};
  return {
    linear_mps: (isHeld("forward") - isHeld("back")) * throttle * speed,
    angular_radps: (isHeld("left") - isHeld("right")) * throttle * turn,
    sent_ms: performance.now() + aheadMs,
  };
}

async function transmit() {
  if (held.size ? unanswered >= MAX_UNANSWERED : aheadMs === null) return;
  unanswered++;
  try {
    const { clock_ms: clockMs } = await (aheadMs === null
      ? call("GET", "drive", PATIENCE)
      : call("POST", "drive", { body: command(), ...PATIENCE }));
    aheadMs = Math.max(aheadMs ?? -Infinity, clockMs - performance.now());
  } catch (error) {
    if (held.size) notify(error.message, "bad");
    if (error.wantsToken) checkAccess();
    if (error.status === 409) aheadMs = null;
    else letGo(); // after a break in the link, it takes a fresh press to move
  } finally {
    unanswered--;
  }
}

pad.onpointerdown = ({ target, pointerId, button }) => {
  if (!target.dataset.way || target.disabled || button) return;
  target.setPointerCapture(pointerId);
  hold(pointerId, target.dataset.way);
};
for (const type of ["pointerup", "pointercancel", "lostpointercapture"]) {
  pad.addEventListener(type, ({ pointerId }) => release(pointerId));
}
pad.oncontextmenu = (event) => event.preventDefault();

pad.onkeydown = (event) => {
  // On a Mac, a key that comes up under Command sends no keyup.
  if (event.ctrlKey || event.metaKey || event.altKey) return letGo();
  const way = ["Space", "Enter"].includes(event.code) ? event.target.dataset.way : KEYS[event.code];
  if (!way) return;
  event.preventDefault();
  if (!event.repeat) hold(event.code, way);
};
addEventListener("keyup", ({ code }) => release(code));
pad.addEventListener("focusout", ({ relatedTarget }) => pad.contains(relatedTarget) || letGo());
addEventListener("blur", letGo);
document.addEventListener("visibilitychange", letGo);
