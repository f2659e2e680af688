// Starting missions, and a mission's row in a list.

import { asAdmin, send } from "./commands.js";
import { h } from "./dom.js";
import { duration, sentence } from "./format.js";
import { notify } from "./dialogs.js";
import { statusOf, statusTag } from "./mission-status.js";
import { endedAt, evidenceButton, replayButton, reportButton, sender, timesOf, titleOf, verdictNote, wentWrong } from "./replay-record.js";
import { hasResults, showResults } from "./results.js";
import { action, adminAction, titled } from "./widgets.js";

export const isOpen = (mission) => ["queued", "running", "paused"].includes(mission?.status);

/** The active mission, and those queued behind it. */
export const openMissions = ({ mission, queue = [] }) => [mission, ...queue].filter(isOpen);

/** With `interactive`, the broker ignores a duplicate, and a goto replaces the last one clicked. */
export async function start(order) {
  const mission = await send("POST", "missions?interactive=true", order);
  const { status, reason } = mission;
  if (status === "failed") throw new Error(reason);
  const open = status === "queued" && !reason ? await send("GET", "missions") : [];
  const ahead = open.filter((each) => isOpen(each) && !each.stopping && each.id !== mission.id);
  const delay = reason || (ahead.length > 0 && `queued behind “${ahead[0].title}”`);
  notify(mission.title + (delay ? `: ${delay}` : ""), delay ? "warn" : "");
}

const control = (id, verb) =>
  adminAction(sentence(verb), () => {
    notify(""); // a notice about the queue is about to be out of date
    asAdmin(() => send("POST", `missions/${id}/${verb}`));
  });

export function briefRow(mission) {
  const { id, stopping } = mission;
  return h("li.row", { "data-key": id }, h("bdi.grow", mission.title), statusTag(mission), !stopping && control(id, "cancel"));
}

/** Its views read `armState` and `downloads`. */
export const missionRow = (mission) => (isOpen(mission) ? openRow(mission) : endedRow(mission));

const resultsButton = (mission) => hasResults(mission) && action("Results", () => showResults(mission));

function openRow(mission) {
  const { id, status, stopping, reason, progress, elapsed_s: elapsedS } = mission;
  const hasProgress = progress > 0; // it stays 0 for a kind that cannot measure it
  const summary = (hasProgress ? `${Math.round(100 * progress)}% · ` : "") + duration(elapsedS);
  const controls = !stopping && [control(id, status === "paused" ? "resume" : "pause"), control(id, "cancel")];
  return h(
    "li",
    { "data-key": id },
    h("div.row", titled(mission.title, sentence(reason)), statusTag(mission)),
    hasProgress && h(`progress.${statusOf(mission).tone}`, { value: progress.toFixed(2), "aria-label": "Progress" }),
    h("div.row", h("small.grow", summary), resultsButton(mission), controls),
  );
}

function endedRow(mission) {
  const { id, run_id: run, reason, code, verdict } = mission;
  const facts = [mission.source && `sent by ${sender(mission)}`, mission.ended_pose && `ended at ${endedAt(mission)}`];
  return h(
    "li.mission",
    { "data-key": `${run}/${id}` },
    h("div.row", titled(titleOf(mission), timesOf(mission)), statusTag(mission)),
    h("p.grow", reason && [sentence(reason), " "], code && h("code", code), h("small", sentence(facts.filter(Boolean).join(" · ")))),
    verdict && verdictNote(mission),
    h(
      "div.row.actions",
      replayButton(mission),
      (verdict || wentWrong(mission)) && reportButton(mission),
      evidenceButton(mission, "Download"),
      resultsButton(mission),
    ),
  );
}
