// The Console: arming, the guard's status, starting missions, and requesting training.

import { asAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { autoRefresh, onArmResponse } from "./feed.js";
import { duration, fixed, NONE, sentence } from "./format.js";
import { guardReason, stopDetails } from "./header.js";
import { listed, NEWEST } from "./history.js";
import { askToCover } from "./map-tools.js";
import { missionRow, start } from "./missions.js";
import { notify } from "./dialogs.js";
import { askToPatrol } from "./patrol.js";
import { stopPresses } from "./stop.js";
import { set, state, view } from "./store.js";
import { pairs, titled } from "./widgets.js";

const panel = byId("console");

autoRefresh("models", panel, byId("workbench"));

const placeNames = () => Object.keys(state.site?.places ?? {});

function guardStatus(armState, { source, drive }) {
  const { armed, stopped } = armState;
  if (source === "player") return ["idle", "No robot", "This is a replay"];
  if (stopped) return ["bad", "Stopped", stopDetails(armState)];
  if (!armed) return ["warn", "Disarmed", "The robot will not move"];
  return guardReason(drive) ? ["warn", "Armed", `Guard: ${drive.reason}`] : ["good", "Armed", "Guard: all clear"];
}

view(panel, ["pulse", "armState"], ({ pulse, armState }) => {
  if (!pulse || !armState) return;
  const [tone, label, detail] = guardStatus(armState, pulse);
  const mayMove = armState.armed && !armState.stopped;
  const hasRobot = pulse.source !== "player";
  fill(byId("guard"), h(`strong.toned.${tone}`, label), h("small", detail));
  byId("arm").disabled = mayMove || !hasRobot;
  byId("arm").classList.toggle("primary", !byId("arm").disabled);
  byId("disarm").disabled = !armState.armed;
  for (const button of byId("pad").children) button.disabled = !hasRobot;
  const { linear_mps: speed, angular_radps: turn } = pulse.drive;
  const figure = (value, unit) => (pulse.drive.code === "drive_down" ? NONE : `${fixed(value, 2)}\u00a0${unit}`);
  fill(byId("velocity"), pairs({ Speed: figure(speed, "m/s"), Turn: figure(turn, "rad/s") }));
});

/** The request has a timestamp, so that on a slow link it cannot undo a later STOP. */
async function arm() {
  const before = stopPresses;
  notify(""); // clear any "arm the robot first" notice
  const { clock_ms: sentMs } = await send("GET", "drive");
  if (stopPresses === before) onArmResponse(await send("POST", `arm?sent_ms=${sentMs}`));
}

byId("arm").onclick = () => asAdmin(arm);
byId("disarm").onclick = () => asAdmin(async () => onArmResponse(await send("POST", "disarm")));

view(panel, ["mission", "queue", "armState", "downloads", NEWEST], ({ mission, queue = [] }) => {
  fill(byId("current"), mission ? [listed(mission), ...queue].map(missionRow) : h("li.faint", "No mission yet"));
});

view(panel, ["site"], () => {
  const select = byId("goto").elements.place;
  const chosen = select.value;
  fill(select, placeNames().map((name) => h("option", { value: name }, name)));
  if (placeNames().includes(chosen)) select.value = chosen;
});

byId("explore").onclick = () => asAdmin(() => start({ kind: "explore" }));
byId("cover").onclick = () => askToCover();
byId("return-home").onclick = () => asAdmin(() => start({ kind: "return_home" }));
byId("goto").onsubmit = (event) => {
  event.preventDefault();
  asAdmin(() => start({ kind: "goto", place: event.target.elements.place.value }));
};

byId("patrol").onclick = () => askToPatrol(placeNames());

function training({ improving, requested, new_driving_s: newS }) {
  if (improving) return "Training…";
  return requested ? "Training is requested, and starts once the robot is at rest" : `${duration(newS)} of new driving data`;
}

view(panel, ["models"], ({ models }) => {
  if (!models) return;
  const serving = models.generation ? `Generation ${models.generation}` : "No model yet";
  fill(byId("learning"), titled(serving, training(models)));
  fill(byId("last-word"), sentence(models.last_word));
  byId("improve").disabled = models.improving || models.requested;
});

byId("improve").onclick = () => asAdmin(async () => set("models", await send("POST", "models/improve")));
