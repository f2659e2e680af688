// The dialog that builds a patrol: its places in order, and the tasks at each.

import { askAdmin } from "./commands.js";
import { h } from "./dom.js";
import { start } from "./missions.js";

const TASKS = {
  picture: { label: "Picture", field: "topic", input: { placeholder: "Default camera" } },
  wait: { label: "Wait", field: "seconds", unit: "s", input: { type: "number", min: 0.1, max: 86_400, step: "any", value: 10, required: true } },
  trigger: { label: "Call", field: "service", input: { placeholder: "Trigger service", required: true } },
  confirm: { label: "Confirm", field: "prompt", input: { placeholder: "What to ask", autocapitalize: "sentences" } },
};

const button = (text, onclick, attributes) => h("button.small", { type: "button", onclick, ...attributes }, text);
const remover = (what, selector) => button("✕", ({ target }) => target.closest(selector).remove(), { "aria-label": `Remove ${what}` });

function taskRow(kind) {
  const { label, field, unit, input } = TASKS[kind];
  const attributes = { type: "text", maxlength: 200, autocomplete: "off", autocapitalize: "none", "aria-label": `${label}: ${field}`, ...input };
  return h("li.row.task", { "data-kind": kind }, h("span.faint", label), h("input.grow", attributes), unit, remover(label, ".task"));
}

function waypointRow(place) {
  const tasks = h("ol");
  const options = Object.entries(TASKS).map(([value, { label }]) => h("option", { value }, label));
  const adder = h("select", { "aria-label": `Add a task at ${place}` }, h("option", "Add a task"), options);
  adder.onchange = () => {
    tasks.append(taskRow(adder.value));
    adder.selectedIndex = 0;
  };
  return h("li.stop", { "data-place": place }, h("div.row", h("bdi.grow", place), adder, remover(place, ".stop")), tasks);
}

function taskOf(row) {
  const { kind } = row.dataset;
  const text = row.querySelector("input").value.trim();
  return { kind, ...(text && { [TASKS[kind].field]: kind === "wait" ? Number(text) : text }) };
}

const waypointOf = (row) => ({ place: row.dataset.place, tasks: [...row.querySelectorAll(".task")].map(taskOf) });

export function askToPatrol(places) {
  const route = h("ol.list.route", { "aria-live": "polite" });
  const choice = (place) => button(place, () => route.append(waypointRow(place)));
  askAdmin({
    title: "Patrol",
    text: "Pick places in the order to visit them, and give them tasks if you like. The map’s Place tool adds more.",
    fields: { laps: { label: "Laps", type: "number", min: 1, max: 1_000_000, value: 1 } },
    extras: [h("div.row.choices", places.map(choice)), route],
    verb: "Start",
    act: ({ laps }) => start({ kind: "patrol", waypoints: [...route.children].map(waypointOf), laps: Number(laps) }),
  });
}
