// The battery, in the header and the Console, and docking.

import { askAdmin, asAdmin } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { fixed } from "./format.js";
import { start } from "./missions.js";
import { addToSite, NAME } from "./site.js";
import { state, view } from "./store.js";
import { gauge, titled } from "./widgets.js";

const dockNames = () => Object.keys(state.site?.docks ?? {});

function describe({ charge, voltage, charging, full, low }) {
  const [tone, activity] = charging ? ["good", full ? "Full" : "Charging"] : low ? ["bad", "Low"] : ["idle", ""];
  const volts = voltage == null ? "" : `${fixed(voltage, 1)} V`;
  return { tone, activity, volts, level: charge == null ? volts : `${Math.round(100 * charge)}%` };
}

const icon = ({ charge, charging }) =>
  h(
    "svg",
    { viewBox: "0 0 26 14", "aria-hidden": "true" },
    h("path.case", { d: "M1 1.5h21v11H1zM24.5 5v4" }),
    h("path", { d: `M3 3.5h${(17 * (charge ?? 0)).toFixed(1)}v7H3z` }),
    charging && h("path.bolt", { d: "M13 1 7.5 8H11l-1 5 5.5-7H12z" }),
  );

view(document.body, ["battery"], ({ battery }) => {
  const { tone, activity, level } = describe(battery ?? {});
  const title = ["Battery", level, activity.toLowerCase()].filter(Boolean).join(" ");
  Object.assign(byId("battery"), { hidden: !(level || activity), className: tone, title });
  fill(byId("battery"), battery && icon(battery), h("span", level), activity && h("small.toned", activity));
});

view(byId("console"), ["battery", "site"], ({ battery }) => {
  const { tone, activity, volts, level } = describe(battery ?? {});
  const name = activity ? `Battery: ${activity.toLowerCase()}` : "Battery";
  const hasDock = dockNames().length > 0;
  fill(
    byId("charge"),
    battery?.charge == null
      ? h("div.row", titled(name), h("span.faint", battery ? volts : "Not reported"))
      : gauge(name, [level, volts].filter(Boolean).join(" · "), battery.charge, tone),
    !hasDock && h("small", "No dock yet. Put the robot on its dock, and add it."),
  );
  byId("dock").disabled = !hasDock;
});

const choice = (label, name, options) =>
  h("label", label, h("select", { name }, options.map(([value, text]) => Object.assign(h("option", text), { value }))));

byId("dock").onclick = () => {
  if (dockNames().length < 2) return asAdmin(() => start({ kind: "dock" }));
  askAdmin({
    title: "Dock",
    extras: [choice("Which dock", "dock", [["", "The nearest"], ...dockNames().map((name) => [name, name])])],
    verb: "Go",
    act: ({ dock }) => start({ kind: "dock", dock: dock || undefined }),
  });
};

byId("undock").onclick = () => asAdmin(() => start({ kind: "undock" }));

byId("add-dock").onclick = () =>
  askAdmin({
    title: "Add a dock",
    text: "Put the robot on the dock as it should charge, and stand clear. It learns the dock’s shape in a few seconds.",
    fields: NAME,
    extras: [choice("It drives onto the dock", "way", [["", "As the scan shows"], ["forwards", "Forwards"], ["backwards", "Backwards"]])],
    verb: "Add dock",
    busy: "Learning…",
    act: ({ name, way }) => addToSite("docks", name, way ? { backwards: way === "backwards" } : {}),
  });
