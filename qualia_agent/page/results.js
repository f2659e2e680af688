// A mission's waypoint results and their pictures, in a dialog, newest first and a page at a time.

import { call, request } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { position, sentence, timestamp } from "./format.js";
import { replace, state, view } from "./store.js";
import { action, listOr, titled } from "./widgets.js";

const PAGE = 20;
const REFRESH_MS = 1500;
const TONES = { running: "good", completed: "good", failed: "bad", skipped: "warn", interrupted: "warn" };

const dialog = byId("results");
const pictures = new Map(); // by SHA-256: {url}, {error}, or {} while it loads
let shown = null; // the mission, and the `before` of each page that leads to this one
let timer = 0;

export const hasResults = ({ kind, leg, holding, status }) =>
  ["patrol", "goto", "goto_through"].includes(kind) && (leg > 0 || holding || status !== "queued");

export function showResults(mission, befores = []) {
  forgetPictures([]);
  shown = { mission, befores };
  replace("results", { results: null });
  fill(byId("results-title"), mission.title);
  dialog.show();
  dialog.scrollTop = 0;
  refresh();
}

/** Returns whether it was open. */
export function closeResults() {
  const wasOpen = dialog.open;
  shown = null;
  forgetPictures([]);
  dialog.close();
  return wasOpen;
}

async function refresh() {
  clearTimeout(timer);
  const asked = shown;
  if (!asked) return;
  if (!document.hidden) {
    const before = asked.befores.length > 0 ? `&before=${asked.befores.at(-1)}` : "";
    const page = await call("GET", `missions/${asked.mission.id}/results?limit=${PAGE + 1}${before}`).then(
      (all) => ({ results: all.slice(-PAGE).reverse(), hasEarlier: all.length > PAGE }),
      ({ message }) => ({ ...state.results, error: message }),
    );
    if (shown !== asked) return;
    const wanted = (page.results ?? []).flatMap(({ tasks }) => tasks.map(({ picture }) => picture)).filter(Boolean);
    forgetPictures(wanted);
    wanted.filter((sha256) => !pictures.has(sha256)).forEach(loadPicture);
    replace("results", page);
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

let loading = Promise.resolve();

/** An `img` cannot send the token. One at a time, so that STOP always finds a free connection. */
function loadPicture(sha256) {
  const picture = {};
  pictures.set(sha256, picture);
  const isWanted = () => pictures.get(sha256) === picture;
  loading = loading.then(async () => {
    if (!isWanted()) return;
    try {
      const blob = await (await request("GET", `pictures/${sha256}`, { timeoutMs: 60_000 })).blob();
      if (isWanted()) picture.url = URL.createObjectURL(blob);
    } catch (error) {
      if (error.status === 404) picture.error = "The picture is no longer in the evidence";
      else if (isWanted()) pictures.delete(sha256); // the next refresh tries again
    }
    replace("results", state.results);
  });
}

function forgetPictures(kept) {
  for (const [sha256, { url }] of pictures) {
    if (kept.includes(sha256)) continue;
    if (url) URL.revokeObjectURL(url);
    pictures.delete(sha256);
  }
}

function pictureOf(sha256, waypoint) {
  const { url, error } = pictures.get(sha256) ?? {};
  if (!url) return h("small", error ?? "Loading the picture…");
  return h("a", { href: url, target: "_blank", title: "Open at full size" }, h("img", { src: url, alt: `The view at ${waypoint}` }));
}

const taskRow = ({ title, status, reason, picture }, waypoint) =>
  h(
    "li",
    h("div.row", h(`span.dot.${TONES[status] ?? "idle"}`), titled(sentence(title), sentence(reason)), h("small", status)),
    picture && pictureOf(picture, waypoint),
  );

function resultRow({ leg, lap, waypoint, status, code, reason, time, pose, tasks }) {
  const hasLaps = shown.mission.order.laps > 1;
  const facts = [timestamp(Date.parse(time) * 1e6), hasLaps && `lap ${lap + 1}`, pose && `at ${position(pose)}`];
  return h(
    "li",
    { "data-key": String(leg) },
    h("div.row", titled(waypoint, facts.filter(Boolean).join(" · ")), h(`span.tag.${TONES[status]}`, status)),
    reason && code !== "task_failed" && h("small", sentence(reason)),
    tasks.length > 0 && h("ol.tasks", tasks.map((task) => taskRow(task, waypoint))),
  );
}

view(dialog, ["results"], ({ results: { results, hasEarlier, error } }) => {
  const { mission, befores } = shown;
  const isLoading = !results && !error;
  fill(byId("results-error"), error && sentence(error));
  fill(byId("results-list"), listOr(results?.map(resultRow) ?? [], isLoading ? "Loading…" : "No waypoint has a result"));
  fill(
    byId("results-pages"),
    befores.length > 0 && action("Later", () => showResults(mission, befores.slice(0, -1))),
    hasEarlier && action("Earlier", () => showResults(mission, [...befores, results.at(-1).leg])),
  );
});

byId("results-close").onclick = closeResults;
dialog.addEventListener("keydown", ({ key }) => key === "Escape" && closeResults());
