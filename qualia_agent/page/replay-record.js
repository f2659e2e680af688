// What is said of a mission, and offered for it, both on its row and in its replay.

import { attempt } from "./commands.js";
import { notify } from "./dialogs.js";
import { h } from "./dom.js";
import { download } from "./download.js";
import { duration, humanize, position, sentence, size, timestamp } from "./format.js";
import { routeOf } from "./replay-data.js";
import { set, state } from "./store.js";
import { action } from "./widgets.js";

const SOURCES = {
  page: "the page",
  cli: "the command line",
  http: "an HTTP client",
  rviz: "RViz",
  nav2: "a Nav2 client",
  ros: "a ROS client",
  demo: "the demo",
  robot: "the robot itself",
};
const VERDICT_TONES = { cause: "bad", clean: "good", unexplained: "warn" };

const underWay = new Map(); // each download's `AbortController`, by its path

/** An old record has no title. */
export const titleOf = ({ title, kind }) => title || humanize(kind);
export const when = (rfc3339) => rfc3339 && timestamp(Date.parse(rfc3339) * 1e6);
export const sender = ({ source }) => SOURCES[source] ?? source;
export const wentWrong = ({ status, skipped }) => ["failed", "interrupted"].includes(status) || (status === "completed" && skipped > 0);

export function endedAt({ ended_pose: pose, ended_near: near }) {
  const point = pose && position(pose).replace(" ", "\u00a0");
  return near ? `${near} (${point})` : point;
}

/** When it ran, and for how long without its pauses. The end has its date only on another day. An old record has only the length. */
export function timesOf({ created_at: created, started_at: started, ended_at: ended, elapsed_s: elapsedS }) {
  const from = when(started ?? created);
  const to = from && when(ended)?.replace(from.replace(/\S+$/, ""), "");
  return [to ? `${from} to ${to}` : from, (started || !created) && `ran for ${duration(elapsedS)}`].filter(Boolean).join(" · ");
}

/** An order that ended a mission is no alarm. */
export function verdictNote({ verdict, status }) {
  const wasOrdered = verdict.stage === "operator" && status !== "failed";
  const tone = verdict.lapsed || wasOrdered ? "idle" : verdict.outcome === "cause" && !verdict.is_sure ? "warn" : VERDICT_TONES[verdict.outcome];
  return h(`p.verdict.${tone ?? "idle"}`, sentence(verdict.text));
}

/** The address of a replay. It is the location's hash, so Back closes it and a link opens it. */
const replayHash = ({ id, run_id: run }) => `#${new URLSearchParams({ replay: id, ...(run && { run }) })}`;

export const replayButton = (mission) => action("Replay", () => location.assign(replayHash(mission)));

export const evidenceButton = (mission, label) =>
  downloadButton(label, "Download its evidence as one MCAP file", routeOf(mission, "/evidence", { partial: true }));

export const reportButton = (mission) =>
  downloadButton("Report", "Download the audit’s report as one HTML file", routeOf(mission, "/audit.html"), `audit-${mission.id}.html`);

/** While it downloads, it shows how much has come, and a press cancels. Its views read `downloads`. */
function downloadButton(label, title, path, name) {
  const progress = state.downloads?.[path];
  const onclick = () => (underWay.has(path) ? underWay.get(path).abort() : attempt(() => save(path, name)));
  return h("button.small", { onclick, "data-key": label, title: progress ? "Cancel" : title, "aria-busy": progress && "true" }, progress ?? label);
}

async function save(path, name) {
  if (underWay.size > 0) throw new Error("another download is under way"); // STOP needs a connection
  const control = new AbortController();
  const show = (text) => set("downloads", text && { [path]: text });
  underWay.set(path, control);
  show("Preparing…");
  try {
    const saved = await download(path, { name, signal: control.signal, onProgress: (bytes) => show(`${size(bytes)}…`) });
    if (saved.endsWith("-partial.mcap")) notify("The file lacks part of the mission. The replay shows the gaps", "warn");
  } catch (error) {
    if (!control.signal.aborted) throw error;
  } finally {
    underWay.delete(path);
    show(null);
  }
}
