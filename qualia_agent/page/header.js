// The header: what the robot is doing, how old that news is, and STOP.

import { call, pause } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { takeSwitches } from "./feed.js";
import { duration, moment, sentence } from "./format.js";
import { isOpen, titleOf } from "./missions.js";
import { notify } from "./dialogs.js";
import { set, state, view } from "./store.js";
import { letGo } from "./teleop.js";

const SOURCES = { sim: "Simulation", player: "Replay", robot: "Real robot" };
const DOINGS = { explore: "Exploring", goto: "On its way", patrol: "Patrolling", return_home: "Returning home" };

export let stopPresses = 0;

/** Asks until the agent has answered. A later press takes over the asking. */
async function stop() {
  letGo();
  for (const mine = ++stopPresses; mine === stopPresses; await pause(500)) {
    try {
      const { warning, ...switches } = await call("POST", "stop", { patienceMs: 2000 });
      takeSwitches(switches);
      if (warning) notify(warning, "warn");
      return set("isStopLate", false);
    } catch {
      if (mine === stopPresses) set("isStopLate", true);
    }
  }
}

byId("stop").onclick = stop;
// A finger that slides a little, or lands while another holds the pad, brings no click.
byId("stop").addEventListener("pointerdown", ({ pointerType }) => pointerType !== "mouse" && stop());
addEventListener("keydown", ({ key, target, repeat, ctrlKey, metaKey }) => {
  const isTyping = target.matches("[type=text], [type=search], [type=password], [type=number]");
  if (key?.toLowerCase() === "x" && !(isTyping || repeat || ctrlKey || metaKey)) stop();
});

export const whyStopped = ({ stop_reason: reason, stopped_at: at }) =>
  `${moment(Date.parse(at) * 1e6)} · ${sentence(reason)}`;

/** Why the guard limits the command, unless the arm state already shows it. */
export const guardReason = ({ code, reason }) => (["", "stopped", "disarmed"].includes(code) ? "" : reason);

function summary({ link, pulse, switches, mission }) {
  if (!pulse) return ["idle", link === "locked" ? "Locked" : "Connecting"];
  const limit = sentence(guardReason(pulse.drive));
  if (switches?.stopped) return ["bad", "Stopped", whyStopped(switches)];
  if (pulse.source === "player") return ["good", "Replaying a log"];
  if (!switches?.armed) return ["warn", "Disarmed", "Arm it to move"];
  if (pulse.drive.teleop) return ["good", "Driven by hand", limit];
  if (!isOpen(mission)) return ["idle", "Idle", mission && `${titleOf(mission)}: ${mission.status}`];
  if (mission.status !== "running") return ["warn", sentence(mission.status), sentence(mission.reason)];
  return ["good", DOINGS[mission.kind], limit || (mission.kind === "goto" && titleOf(mission))];
}

view(document.body, ["link", "pulse", "switches", "mission", "queue", "staleS"], ({ pulse, queue, staleS }) => {
  const [tone, doing, detail] = summary(state);
  const strong = h(`strong.dot.${staleS == null ? tone : "idle"}`, doing);
  const notes = [queue?.length > 0 && !state.switches?.stopped && `+${queue.length} queued`, detail].filter(Boolean).join(" · ");
  fill(byId("status"), strong, notes && h("span.faint", notes));
  byId("source").hidden = !pulse;
  fill(byId("source"), SOURCES[pulse?.source]);
});

view(document.body, ["link", "staleS", "isStopLate"], ({ link, staleS, isStopLate }) => {
  const isStale = staleS != null;
  const trouble = { away: "The agent is away.", locked: "The agent needs a token." }[link];
  const text = [
    isStopLate && "STOP has not arrived yet. Still trying; on the robot, run “qualia stop”.",
    trouble ?? (isStale && "Waiting for live data."),
    isStale && `This is the last state, ${duration(staleS)} old.`,
  ].filter(Boolean).join(" ");
  document.body.classList.toggle("stale", isStale);
  Object.assign(byId("away"), { hidden: !text, className: isStopLate ? "bad" : "" });
  fill(byId("away"), text);
});
