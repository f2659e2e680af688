// Starting missions, and a mission's row in a list.

import { asAdmin, send } from "./commands.js";
import { h } from "./dom.js";
import { duration, sentence } from "./format.js";
import { notify } from "./dialogs.js";
import { hasResults, showResults } from "./results.js";
import { action, titled } from "./widgets.js";

const TONES = { running: "good", paused: "warn", failed: "bad", completed: "good" };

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
  action(sentence(verb), () => {
    notify(""); // a notice about the queue is about to be out of date
    asAdmin(() => send("POST", `missions/${id}/${verb}`));
  });

export function briefRow(mission) {
  const { id, status, stopping } = mission;
  const tag = h(`span.tag.${TONES[status] ?? "idle"}`, stopping ? "stopping" : status);
  return h("li.row", { "data-key": id }, h("bdi.grow", mission.title), tag, !stopping && control(id, "cancel"));
}

export function missionRow(mission) {
  const { id, status, stopping, reason, progress, elapsed_s: elapsedS } = mission;
  const tone = TONES[status] ?? "idle";
  const hasProgress = progress > 0; // it stays 0 for a kind that cannot measure it
  const summary = (hasProgress ? `${Math.round(100 * progress)}% · ` : "") + duration(elapsedS);
  const isLive = isOpen(mission) && !stopping;
  const results = hasResults(mission) && action("Results", () => showResults(mission));
  return h(
    "li",
    { "data-key": id, title: id },
    h(
      "div.row",
      titled(mission.title, sentence(reason) || (!isLive && duration(elapsedS))),
      h("div.outcome", h(`span.tag.${tone}`, stopping ? "stopping" : status), !isLive && results),
    ),
    isLive && [
      hasProgress && h(`progress.${tone}`, { value: progress.toFixed(2), "aria-label": "Progress" }),
      h("div.row", h("small.grow", summary), results, control(id, status === "paused" ? "resume" : "pause"), control(id, "cancel")),
    ],
  );
}
