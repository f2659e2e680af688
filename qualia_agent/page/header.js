// The header: the robot's activity, the age of the data, and STOP.

import { call, sleep } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { onArmResponse } from "./feed.js";
import { duration, timestamp, sentence } from "./format.js";
import { isOpen } from "./missions.js";
import { notify } from "./dialogs.js";
import { set, state, view } from "./store.js";
import { releaseAll } from "./teleop.js";

const SOURCES = { sim: "Simulation", player: "Replay", robot: "Real robot" };

export let stopPresses = 0;

/** Retries until the agent responds. A later press replaces this retry loop. */
async function stop() {
  releaseAll();
  for (const thisPress = ++stopPresses; thisPress === stopPresses; await sleep(500)) {
    try {
      const { warning, ...armState } = await call("POST", "stop", { timeoutMs: 2000 });
      onArmResponse(armState);
      if (warning) notify(warning, "warn");
      return set("isStopPending", false);
    } catch {
      if (thisPress === stopPresses) set("isStopPending", true);
    }
  }
}

byId("stop").onclick = stop;
// A touch that slides a little, or begins while another holds the pad, fires no click event.
byId("stop").addEventListener("pointerdown", ({ pointerType }) => pointerType !== "mouse" && stop());
addEventListener("keydown", ({ key, target, repeat, ctrlKey, metaKey }) => {
  const isTyping = target.matches("[type=text], [type=search], [type=password], [type=number]");
  if (key?.toLowerCase() === "x" && !(isTyping || repeat || ctrlKey || metaKey)) stop();
});

export const stopDetails = ({ stop_reason: reason, stopped_at: at }) =>
  `${timestamp(Date.parse(at) * 1e6)} · ${sentence(reason)}`;

/** Why the guard limits the command, unless the arm state already shows it. */
export const guardReason = ({ code, reason }) => (["", "stopped", "disarmed"].includes(code) ? "" : reason);

function summary({ connection, pulse, armState, mission }) {
  if (!pulse) return ["idle", connection === "locked" ? "Locked" : "Connecting"];
  const limit = sentence(guardReason(pulse.drive));
  if (armState?.stopped) return ["bad", "Stopped", stopDetails(armState)];
  if (pulse.source === "player") return ["good", "Replaying a log"];
  if (!armState?.armed) return ["warn", "Disarmed", "Arm the robot to move"];
  if (pulse.drive.teleop) return ["good", "Manual driving", limit];
  const isCharging = pulse.battery?.charging && !pulse.battery.full;
  if (isCharging && (!isOpen(mission) || (mission.kind === "dock" && mission.status === "running"))) {
    return ["good", "Charging", sentence(pulse.queue[0]?.reason ?? "")];
  }
  if (!isOpen(mission)) return ["idle", "Idle", mission && `${mission.title}: ${mission.status}`];
  if (mission.status !== "running") return ["warn", sentence(mission.status), sentence(mission.reason)];
  return ["good", "Running", limit || mission.title];
}

view(document.body, ["connection", "pulse", "armState", "mission", "queue", "staleS"], ({ pulse, queue, staleS }) => {
  const [tone, activity, detail] = summary(state);
  const strong = h(`strong.dot.${staleS == null ? tone : "idle"}`, activity);
  const notes = [queue?.length > 0 && !state.armState?.stopped && `+${queue.length} queued`, detail].filter(Boolean).join(" · ");
  fill(byId("status"), strong, notes && h("span.faint", notes));
  byId("source").hidden = !pulse;
  fill(byId("source"), SOURCES[pulse?.source]);
});

view(document.body, ["connection", "staleS", "isStopPending"], ({ connection, staleS, isStopPending }) => {
  const isStale = staleS != null;
  const problem = { lost: "Connection lost.", locked: "A token is required." }[connection];
  const text = [
    isStopPending && "STOP is not confirmed yet. Retrying; on the robot, run “qualia stop”.",
    problem ?? (isStale && "Waiting for live data."),
    isStale && `Showing the last state, ${duration(staleS)} old.`,
  ].filter(Boolean).join(" ");
  document.body.classList.toggle("stale", isStale);
  Object.assign(byId("banner"), { hidden: !text, className: isStopPending ? "bad" : "" });
  fill(byId("banner"), text);
});
