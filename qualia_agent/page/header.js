// The header: the robot's activity, the alerts, and the age of the data.

import { byId, fill, h } from "./dom.js";
import { duration, timestamp, sentence } from "./format.js";
import { statusOf } from "./mission-status.js";
import { isOpen } from "./missions.js";
import { state, view } from "./store.js";

const SOURCES = { sim: "Simulation", player: "Replay", robot: "Real robot" };
const TONES = { warning: "warn", error: "bad" };

export const stopDetails = ({ stop_reason: reason, stopped_at: at }) =>
  `${timestamp(Date.parse(at) * 1e6)} · ${sentence(reason)}`;

/** Why the guard limits the command, unless the arm state already shows it. */
export const guardReason = ({ code, reason }) => (["", "stopped", "disarmed"].includes(code) ? "" : reason);

function lostDetails({ pulse, armState, mission }) {
  if (!armState?.armed) return "Arm the robot to move";
  if (pulse.drive.teleop) return "Manual driving";
  return mission?.seeking && "Looking around";
}

function summary({ connection, pulse, armState, mission, isLost }) {
  if (!pulse) return ["idle", connection === "locked" ? "Locked" : "Connecting"];
  const limit = sentence(guardReason(pulse.drive));
  if (armState?.stopped) return ["bad", "Stopped", stopDetails(armState)];
  if (pulse.source === "player") return ["good", "Replaying a log"];
  if (isLost) return ["bad", "Lost", lostDetails(state)];
  if (!armState?.armed) return ["warn", "Disarmed", "Arm the robot to move"];
  if (pulse.drive.teleop) return ["good", "Manual driving", limit];
  const isCharging = pulse.battery?.charging && !pulse.battery.full;
  if (isCharging && (!isOpen(mission) || (mission.kind === "dock" && mission.status === "running"))) {
    return ["good", "Charging", sentence(pulse.queue[0]?.reason ?? "")];
  }
  if (!isOpen(mission)) return ["idle", "Idle", mission && `${sentence(statusOf(mission).word)}: ${mission.title}`];
  if (mission.status !== "running") return ["warn", sentence(mission.status), sentence(mission.reason)];
  return ["good", "Running", limit || mission.title];
}

function activity({ stopRequest, armState, staleS, alerts = [] }) {
  const isKnownStopped = armState?.stopped && staleS == null;
  if (stopRequest && !isKnownStopped) return ["bad", "Stopping…", "Not confirmed yet"];
  const [tone, ...words] = summary(state);
  if (staleS != null) return ["idle", ...words];
  return [alerts.length > 0 && tone !== "bad" ? TONES[alerts[0].level] : tone, ...words];
}

const STATUS_KEYS = ["connection", "pulse", "armState", "mission", "queue", "staleS", "stopRequest"];

view(document.body, STATUS_KEYS, ({ pulse, queue, armState }) => {
  const [tone, name, detail] = activity(state);
  const notes = [queue?.length > 0 && !armState?.stopped && `+${queue.length} queued`, detail].filter(Boolean).join(" · ");
  fill(byId("status"), h(`strong.dot.${tone}`, name), notes && h("span.faint", { title: notes }, notes));
  byId("source").hidden = !pulse;
  fill(byId("source"), SOURCES[pulse?.source]);
});

view(document.body, ["alerts", "armState"], ({ alerts = [], armState }) => {
  const mayMove = armState?.armed && !armState.stopped; // which is known sooner than the alerts are
  const shown = alerts.filter(({ code }) => !(code === "mission_held" && mayMove));
  fill(byId("alerts"), shown.map(({ code, level, text }) => h(`li.toned.${TONES[level]}`, { "data-key": code }, text)));
});

view(document.body, ["connection", "staleS", "stopRequest"], ({ connection, staleS, stopRequest }) => {
  const isStale = staleS != null;
  const problem = { lost: "Connection lost.", locked: "A token is required." }[connection];
  const isStopInDoubt = stopRequest === "failed" || (stopRequest && (isStale || problem));
  const text = [
    isStopInDoubt && "STOP is not confirmed yet. Retrying; on the robot, run “qualia stop”.",
    problem ?? (isStale && "Waiting for live data."),
    isStale && `Showing the last state, ${duration(staleS)} old.`,
  ].filter(Boolean).join(" ");
  document.body.classList.toggle("stale", isStale);
  Object.assign(byId("banner"), { hidden: !text, className: isStopInDoubt ? "bad" : "" });
  fill(byId("banner"), text);
});
