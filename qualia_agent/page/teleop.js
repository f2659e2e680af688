// Hold-to-drive. Each command is stamped on the agent's clock, and expires 300 ms after it was sent.

import { askForToken, checkAccess, isAdmin } from "./auth.js";
import { call } from "./api.js";
import { byId } from "./dom.js";
import { notify } from "./dialogs.js";
import { state } from "./store.js";

const REPEAT_MS = 100;
const MAX_IN_FLIGHT = 2; // more would only arrive late, and use the connection that STOP needs
const TIMEOUT = { timeoutMs: 1000 };
const KEYS = {
  ArrowUp: "forward", ArrowLeft: "left", ArrowDown: "back", ArrowRight: "right",
  KeyW: "forward", KeyA: "left", KeyS: "back", KeyD: "right",
};

const pad = byId("pad");
const held = new Map(); // from a pointer's id or a key's code to its direction
let repeatTimer = 0;
let inFlight = 0;
let clockOffsetMs = null; // the agent's clock minus ours. A slow response makes it too low, which is safe

function hold(input, direction) {
  if (!isAdmin()) return askForToken();
  if (!held.size) {
    clockOffsetMs = null;
    repeatTimer = setInterval(transmit, REPEAT_MS);
  }
  held.set(input, direction);
  showAndTransmit();
}

function release(input) {
  if (!held.delete(input)) return;
  if (!held.size) clearInterval(repeatTimer);
  showAndTransmit();
}

export function releaseAll() {
  const [last] = held.keys();
  for (const input of held.keys()) if (input !== last) held.delete(input);
  release(last);
}

const isHeld = (direction) => [...held.values()].includes(direction);

function showAndTransmit() {
  for (const button of pad.children) button.classList.toggle("held", isHeld(button.dataset.direction));
  transmit();
}

function command() {
  const throttle = byId("throttle").valueAsNumber;
  const { max_speed_mps: speed = 0, max_turn_radps: turn = 0 } = state.pulse?.drive ?? {};
  return {
    linear_mps: (isHeld("forward") - isHeld("back")) * throttle * speed,
    angular_radps: (isHeld("left") - isHeld("right")) * throttle * turn,
    sent_ms: performance.now() + clockOffsetMs,
  };
}

async function transmit() {
  if (held.size ? inFlight >= MAX_IN_FLIGHT : clockOffsetMs === null) return;
  inFlight++;
  try {
    const { clock_ms: clockMs } = await (clockOffsetMs === null
      ? call("GET", "drive", TIMEOUT)
      : call("POST", "drive", { body: command(), ...TIMEOUT }));
    clockOffsetMs = Math.max(clockOffsetMs ?? -Infinity, clockMs - performance.now());
  } catch (error) {
    if (held.size) notify(error.message, "bad");
    if (error.needsToken) checkAccess();
    if (error.status === 409) clockOffsetMs = null;
    else releaseAll(); // after a connection failure, moving needs a new press
  } finally {
    inFlight--;
  }
}

pad.onpointerdown = ({ target, pointerId, button }) => {
  if (!target.dataset.direction || target.disabled || button) return;
  target.setPointerCapture(pointerId);
  hold(pointerId, target.dataset.direction);
};
for (const type of ["pointerup", "pointercancel", "lostpointercapture"]) {
  pad.addEventListener(type, ({ pointerId }) => release(pointerId));
}
pad.oncontextmenu = (event) => event.preventDefault();

pad.onkeydown = (event) => {
  // On a Mac, a key that is released while Command is held sends no keyup.
  if (event.ctrlKey || event.metaKey || event.altKey) return releaseAll();
  const direction = ["Space", "Enter"].includes(event.code) ? event.target.dataset.direction : KEYS[event.code];
  if (!direction) return;
  event.preventDefault();
  if (!event.repeat) hold(event.code, direction);
};
addEventListener("keyup", ({ code }) => release(code));
pad.addEventListener("focusout", ({ relatedTarget }) => pad.contains(relatedTarget) || releaseAll());
addEventListener("blur", releaseAll);
document.addEventListener("visibilitychange", releaseAll);
