// Adding and removing places, docks and zones.

import { askAdmin, send } from "./commands.js";
import { sentence } from "./format.js";
import { ask, notify } from "./dialogs.js";
import { set } from "./store.js";

export const NAME = { name: { label: "Name", maxlength: 64 } };

const LEARNING_MS = 30_000;
const KINDS = {
  places: { noun: "place", verb: "Move" },
  docks: { noun: "dock", verb: "Replace", busy: "Learning…", loss: "The robot will no longer charge" },
  zones: { noun: "zone", verb: "Replace", loss: "The robot will be free to drive" },
  slow_zones: { noun: "slow zone", verb: "Replace", loss: "The robot will be free to drive at full speed" },
};

const pathOf = (kind, name) => `site/${kind}/${encodeURIComponent(name)}`;

async function edit(method, kind, name, body) {
  const { warnings, ...site } = await send(method, pathOf(kind, name), body, { timeoutMs: LEARNING_MS });
  set("site", site);
  if (warnings) notify(warnings.map(sentence).join(". "), "warn");
}

/** Asks first if the name is in use, by the agent's current site and not the page's copy. */
export async function addToSite(kind, name, body, onAdded) {
  // These names cannot be part of a URL path, so the agent could not report the error.
  if (/^\.*$|\//.test(name)) throw new Error("a name cannot be only dots, or contain a slash");
  const act = () => edit("PUT", kind, name, body).then(onAdded);
  if (!Object.hasOwn((await send("GET", "site"))[kind], name)) return act();
  const { noun, verb, busy, loss } = KINDS[kind];
  ask({ title: `${verb} the ${noun} “${name}”?`, text: loss && `${loss} where the old one is.`, verb, busy, act });
}

export function askToRemove(kind, name) {
  const { loss } = KINDS[kind];
  askAdmin({ title: `Remove “${name}”?`, text: loss && `${loss} there.`, verb: "Remove", act: () => edit("DELETE", kind, name) });
}
