// The Workbench's missions: the open ones, then those of every run, newest first and a page at a time.

import { call } from "./api.js";
import { attempt } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { autoRefresh } from "./feed.js";
import { isOpen, missionRow, openMissions } from "./missions.js";
import { set, state, view } from "./store.js";
import { action, listOr } from "./widgets.js";

const [FIRST_PAGE, PAGE] = [5, 20];
// Each request asks for one more than is shown, to know whether there are earlier ones.
export const NEWEST = `missions?all=true&limit=${FIRST_PAGE + 1}`;

const panel = byId("workbench");
const keyOf = ({ run_id: run, id }) => `${run}/${id}`;

autoRefresh(NEWEST, panel, byId("console"));

/** `befores` has the cursor of each page that leads to the wanted one. */
const turnTo = (befores) =>
  attempt(async () => {
    const path = `missions?all=true&limit=${PAGE + 1}&before=${befores.at(-1)}`;
    set("earlierMissions", befores.length > 0 ? { befores, missions: await call("GET", path) } : null);
    panel.scrollTop = 0;
  });

/** The list's record of a mission that has ended, which has its verdict. */
export const listed = (mission) => state[NEWEST]?.find((each) => keyOf(each) === keyOf(mission) && !isOpen(each)) ?? mission;

/** The `pulse` event is newer than the list, and has every open mission. */
function newestRows(page) {
  const live = [state.mission, ...(state.queue ?? [])].filter(Boolean).map(listed);
  const others = page.filter((each) => !live.some((mission) => keyOf(mission) === keyOf(each)));
  const ended = [...live, ...others].filter((each) => !isOpen(each) && (each.sequence ?? Infinity) >= (page.at(-1)?.sequence ?? 0));
  const open = [...openMissions(state).map(listed), ...others].filter(isOpen);
  return [...open, ...ended.sort((a, b) => (b.sequence ?? Infinity) - (a.sequence ?? Infinity))];
}

view(panel, [NEWEST, "earlierMissions", "mission", "queue", "armState", "downloads"], ({ earlierMissions }) => {
  const { befores = [], missions = state[NEWEST] } = earlierMissions ?? {};
  const page = missions?.slice(0, earlierMissions ? PAGE : FIRST_PAGE) ?? [];
  const rows = (earlierMissions ? page : newestRows(page)).map(missionRow);
  const turns = [
    befores.length > 1 && action("Newest", () => turnTo([])),
    befores.length > 0 && action("Later", () => turnTo(befores.slice(0, -1))),
    missions?.length > page.length && action("Earlier", () => turnTo([...befores, page.at(-1).sequence])),
  ].filter(Boolean);
  fill(byId("missions"), listOr(rows, missions ? "None yet" : "Loading…"), turns.length > 0 && h("li", h("div.row.end", turns)));
});
