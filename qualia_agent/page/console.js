// The Console: arming, the guard's word, starting missions, and improving now.

import { askAdmin, asAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { keepFresh, takeSwitches } from "./feed.js";
import { duration, fixed, sentence } from "./format.js";
import { guardReason, stopPresses, whyStopped } from "./header.js";
import { missionRow, start } from "./missions.js";
import { notify } from "./dialogs.js";
import { set, state, view } from "./store.js";
import { action, pairs, titled } from "./widgets.js";

const panel = byId("console");

keepFresh("models", panel, byId("workbench"));

const placeNames = () => Object.keys(state.site?.places ?? {});

function guardWords(switches, { source, drive }) {
  const { armed, stopped } = switches;
  if (source === "player") return ["idle", "No robot", "This is a replay"];
  if (stopped) return ["bad", "Stopped", whyStopped(switches)];
  if (!armed) return ["warn", "Disarmed", "It will not move"];
  return guardReason(drive) ? ["warn", "Armed", `Guard: ${drive.reason}`] : ["good", "Armed", "Guard: all clear"];
}

view(panel, ["pulse", "switches"], ({ pulse, switches }) => {
  if (!pulse || !switches) return;
  const [tone, word, why] = guardWords(switches, pulse);
  const mayMove = switches.armed && !switches.stopped;
  const hasRobot = pulse.source !== "player";
  fill(byId("guard"), h(`strong.toned.${tone}`, word), h("small", why));
  byId("arm").disabled = mayMove || !hasRobot;
  byId("arm").classList.toggle("primary", !byId("arm").disabled);
  byId("disarm").disabled = !switches.armed;
  for (const button of byId("pad").children) button.disabled = !hasRobot;
  const { linear_mps: speed, angular_radps: turn } = pulse.drive;
  fill(byId("velocity"), pairs({ Speed: `${fixed(speed, 2)} m/s`, Turn: `${fixed(turn, 2)} rad/s` }));
});

/** It is dated, so that on a bad link it cannot undo a STOP that was pressed after it. */
async function arm() {
  const before = stopPresses;
  notify(""); // it may say that the robot must be armed
  const { clock_ms: sentMs } = await send("GET", "drive");
  if (stopPresses === before) takeSwitches(await send("POST", `arm?sent_ms=${sentMs}`));
}

byId("arm").onclick = () => asAdmin(arm);
byId("disarm").onclick = () => asAdmin(async () => takeSwitches(await send("POST", "disarm")));

view(panel, ["mission", "queue"], ({ mission, queue = [] }) => {
  fill(byId("current"), mission ? [mission, ...queue].map(missionRow) : h("li.faint", "No mission yet"));
});

view(panel, ["site"], () => {
  const select = byId("goto").elements.place;
  const chosen = select.value;
  fill(select, placeNames().map((name) => h("option", { value: name }, name)));
  if (placeNames().includes(chosen)) select.value = chosen;
});

byId("explore").onclick = () => asAdmin(() => start({ kind: "explore" }));
byId("return-home").onclick = () => asAdmin(() => start({ kind: "return_home" }));
byId("goto").onsubmit = (event) => {
  event.preventDefault();
  asAdmin(() => start({ kind: "goto", place: event.target.elements.place.value }));
};

byId("patrol").onclick = () => {
  const waypoints = [];
  const route = h("p", { "aria-live": "polite" });
  const choice = (name) => {
    const button = action(name, () => {
      waypoints.push(name);
      fill(route, waypoints.join(" → "));
    });
    return Object.assign(button, { type: "button" });
  };
  askAdmin({
    title: "Patrol",
    text: "Pick places in the order to visit them. The map’s Place tool adds more.",
    fields: { laps: { label: "Laps", type: "number", min: 1, max: 1_000_000, value: 1 } },
    extras: [h("div.row.choices", placeNames().map(choice)), route],
    verb: "Start",
    act: ({ laps }) => start({ kind: "patrol", waypoints, laps: Number(laps) }),
  });
};

view(panel, ["models"], ({ models }) => {
  if (!models) return;
  const serving = models.generation ? `Generation ${models.generation}` : "No model yet";
  const doing = models.improving ? "Improving…" : `${duration(models.new_driving_s)} of new driving`;
  fill(byId("learning"), titled(serving, doing));
  fill(byId("last-word"), sentence(models.last_word));
  byId("improve").disabled = models.improving;
});

byId("improve").onclick = () =>
  asAdmin(async () => {
    set("models", await send("POST", "models/improve"));
    notify("It will train once the robot is at rest");
  });
