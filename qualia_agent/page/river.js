// The River: what has happened in every run, newest first. The agent words, folds and searches it.

import { call } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { timestamp } from "./format.js";
import { replayButton } from "./replay-record.js";
import { set, state, view } from "./store.js";
import { action, listOr } from "./widgets.js";

const PAGE = 50;
const TYPING_MS = 200;

const panel = byId("river");
const search = byId("river-filter");
let query = "";
let typing = 0;
let lastLoad = Promise.resolve();
let isRefreshDue = false;

/** One request at a time, so that each answer is joined to the rows that it was asked for. */
function load({ isOlder }) {
  lastLoad = lastLoad.then(async () => {
    isRefreshDue &&= isOlder;
    const q = query;
    const shown = state.river?.q === q ? state.river : { q, rows: [], before: null };
    if (isOlder && shown.before === null) return;
    const parameters = new URLSearchParams({ q, limit: PAGE, ...(isOlder && { before: shown.before }) });
    const next = await call("GET", `river?${parameters}`).then(
      (page) => ({ q, ...(isOlder ? { ...page, rows: [...shown.rows, ...page.rows] } : withNewest(shown, page)) }),
      (error) => ({ ...shown, problem: error.message }),
    );
    if (q === query) set("river", next);
  });
}

/** The older rows stay, if the newest page reaches down to them. */
function withNewest(shown, page) {
  const isJoined = page.before !== null && shown.rows.some(({ sequence }) => sequence === page.before);
  if (!isJoined) return page;
  const older = shown.rows.filter(({ sequence }) => sequence < page.before);
  return { ...page, rows: [...page.rows, ...older], before: shown.before };
}

function refresh() {
  if (!isRefreshDue) load({ isOlder: false });
  isRefreshDue = true;
}

function row({ sequence, run_id: run, stamp_ns: stampNs, kind, tone, title, detail, subject }) {
  const time = h("time", { datetime: new Date(stampNs / 1e6).toISOString() }, timestamp(stampNs));
  const replay = kind === "mission_closed" && ["bad", "warn"].includes(tone) && replayButton({ id: subject, run_id: run });
  return h(
    kind === "evidence_sealed" ? "li.faint" : "li",
    { "data-key": sequence },
    h("div.row", h(`span.grow.dot.${tone}`, h("bdi", title)), time),
    (detail || replay) && h("div.row", h("small.grow", h("bdi", detail)), replay),
  );
}

search.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    query = search.value.trim();
    refresh();
  }, TYPING_MS);
};

// Not every row is an event of the braid, so each pulse asks too. A hidden view asks nothing.
view(panel, ["lastEvent", "pulse"], refresh);

view(panel, ["river"], ({ river }) => {
  if (!river) return;
  const { q, rows, before, behind, problem } = river;
  const note = problem ? `Not up to date: ${problem}` : behind > 0 && `Reading the journal: ${behind} events to go`;
  fill(byId("river-note"), note);
  fill(byId("events"), note && !rows.length ? [] : listOr(rows.map(row), q ? "Nothing matches" : "Nothing yet"));
  fill(byId("river-more"), before !== null && action("Earlier", () => load({ isOlder: true })));
});
