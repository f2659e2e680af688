// The replay's words: its heading and clock, the readings of the moment, the audit and the mission's record.

import { h } from "./dom.js";
import { fixed, NONE, position, sentence, timestamp } from "./format.js";
import { statusTag } from "./mission-status.js";
import { endedAt, evidenceButton, reportButton, sender, titleOf, verdictNote, when } from "./replay-record.js";
import { guardTone } from "./replay-timeline.js";
import { action, pairs } from "./widgets.js";

const MAX_LISTED = 30;
const LEGEND = { scan: "Scan", moving: "Moving", plan: "Plan", trail: "Trail" };

/** Minutes and seconds from the mission's start. */
function offset(ms, digits = 0) {
  const tenths = Math.floor(Math.abs(ms) / 100);
  const [minutes, seconds] = [Math.floor(tenths / 600), Math.floor((tenths % 600) / 10)];
  return `${ms <= -100 ? "−" : ""}${minutes}:${String(seconds).padStart(2, "0")}${digits ? `.${tenths % 10}` : ""}`;
}

const velocity = (command) => (command ? `${fixed(command.linear_mps, 2)} m/s · ${fixed(command.angular_radps, 2)} rad/s` : NONE);

export const headingOf = ({ mission }) => [
  h("h2.grow", h("small", "Replay"), h("bdi", mission && titleOf(mission)), mission && statusTag(mission)),
  mission && evidenceButton(mission, "Download"),
];

export const timeOf = ({ ms, startedMs, recording }) => [
  h("strong", offset(ms - startedMs, 1)),
  h("span.faint", ` of ${offset(recording.toMs - startedMs)} · ${timestamp(ms * 1e6)}`),
];

/** Over the map: why there is nothing to see, or else what holds the robot back. */
export function noteOf({ error, recording }, moment, isLoading, map) {
  if (error) return h("span.warn", `No replay: ${error}`);
  if (recording?.error) return h("span.warn", `${sentence(recording.error)}. Retrying`);
  if (isLoading) return h("span.idle.late", "Reading the evidence…");
  const { gap, guard, lost, pose } = moment;
  if (gap && gap.kind !== "thinned") return h("span.warn", `No evidence here. ${sentence(gap.reason)}`);
  return [
    gap && h("span.idle", sentence(gap.reason)),
    guard?.reason && h(`span.${guardTone(guard.code)}`, `Guard: ${guard.reason}`),
    lost ? h("span.bad", "Lost") : !pose && !gap && h("span.warn", "No pose"),
    !map && h("span.idle", "No map was recorded yet"),
  ];
}

function readings({ mission, guard, requested, measured, pose, lost, moving, problems = {} } = {}) {
  const fields = {
    Mission: mission?.status ?? NONE,
    Guard: guard ? guard.code.replaceAll("_", " ") || (guard.teleop ? "manual driving" : "all clear") : NONE,
    Requested: velocity(requested),
    Sent: velocity(guard),
    Measured: velocity(measured),
    Position: lost ? "lost" : pose ? position(pose) : NONE,
    "Moving things": moving?.length ? String(moving.length) : NONE,
  };
  return h(
    "section",
    h("h2", "At this moment"),
    h("dl.pairs", pairs(fields)),
    mission?.reason && h("small", sentence(mission.reason)),
    Object.entries(problems).map(([node, problem]) => h("small.toned.warn", `${node}: ${problem}`)),
  );
}

/** The audit's episodes, the gaps and the longest of the guard's stops, each a way to its time. */
function events({ recording, story = [], startedMs, ms }, seek) {
  const length = (span) => span.to_ms - span.from_ms;
  const longest = (spans) => [...spans].sort((a, b) => length(b) - length(a)).slice(0, MAX_LISTED);
  const all = [
    ...story.map(({ start_ns: from, end_ns: to, stage, text }) => ({ from_ms: from / 1e6, to_ms: to / 1e6, tone: "bad", text: `${stage}: ${text}` })),
    ...longest(recording.guard.filter(({ code }) => guardTone(code) === "warn")).map((span) => ({ ...span, tone: "warn", text: `Guard: ${span.reason}` })),
    ...longest(recording.gaps).map((gap) => ({ ...gap, tone: "idle", text: gap.kind === "thinned" ? gap.reason : `No evidence. ${sentence(gap.reason)}` })),
  ].sort((a, b) => a.from_ms - b.from_ms);
  const row = ({ from_ms: fromMs, to_ms: toMs, tone, text }) =>
    h(
      "li",
      h(
        "button.event",
        { onclick: () => seek(fromMs), "aria-current": String(fromMs <= ms && ms <= toMs) },
        h("time", offset(fromMs - startedMs)),
        h(`span.dot.${tone}`),
        h("span", sentence(text)),
      ),
    );
  return all.length > 0 && h("section", { "data-key": "events" }, h("h2", "Events"), h("ol", all.map(row)));
}

function verdictOf({ mission, recording, isAuditing, auditError }, { seek, audit }) {
  const { verdict } = mission;
  const pending = isAuditing ? "Auditing the evidence…" : auditError ? `No verdict: ${auditError}` : "It has not been audited";
  return h(
    "section",
    h("h2", "Audit"),
    verdict ? verdictNote(mission) : h("p.faint", recording ? pending : "No verdict"),
    h(
      "div.row",
      verdict?.at_ns && recording && h("button.small", { onclick: () => seek(verdict.at_ns / 1e6), title: "Go to the cause (C)" }, "Go to the cause"),
      verdict ? reportButton(mission) : recording && !isAuditing && action("Audit it", audit),
    ),
  );
}

function record(mission) {
  const fields = {
    "Sent by": sender(mission),
    Sent: when(mission.created_at),
    Started: when(mission.started_at),
    Ended: when(mission.ended_at),
    "Ended at": endedAt(mission),
    Code: mission.code,
    Id: mission.id,
    Run: mission.run_id,
  };
  const known = Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
  return h("section", { "data-key": "record" }, h("h2", "Mission"), mission.reason && h("p", sentence(mission.reason)), h("dl.pairs", pairs(known)));
}

const legend = () =>
  h(
    "section",
    { "data-key": "legend" },
    h("ul.legend", h("li", "Map"), Object.entries(LEGEND).map(([name, label]) => h(`li.${name}`, label))),
    h("ul.legend", h("li", "Timeline"), h("li.cause", "Cause"), h("li.held", "Held back"), h("li.slowed", "Slowed"), h("li.gap", "Gap")),
  );

export function detailsOf(shown, moment, actions) {
  const { mission, recording } = shown;
  return mission && [verdictOf(shown, actions), recording && [readings(moment), events(shown, actions.seek)], record(mission), recording && legend()];
}
