// The bar that asks for a confirmation, on every part of the page, while a task waits for one.

import { call } from "./api.js";
import { asAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { set, state, view } from "./store.js";
import { titled } from "./widgets.js";

let newestRequest = 0;

function tasksNow({ order, leg }) {
  const waypoints = order.waypoints ?? [order];
  return waypoints[leg % waypoints.length]?.tasks ?? [];
}

async function findQuestion(mission) {
  const tasks = mission?.holding ? tasksNow(mission) : [];
  if (!tasks.some(({ kind }) => kind === "confirm")) return null;
  const [result] = await call("GET", `missions/${mission.id}/results?limit=1`);
  const task = result?.tasks.findIndex(({ kind, status }) => kind === "confirm" && status === "running") ?? -1;
  return task < 0 ? null : { id: mission.id, leg: result.leg, task, waypoint: result.waypoint, prompt: tasks[task]?.prompt };
}

view(document.body, ["pulse"], ({ mission }) => {
  const request = ++newestRequest;
  findQuestion(mission).then(
    (question) => request === newestRequest && set("confirmation", question),
    () => {}, // keep the last question until the next pulse
  );
});

/** It names the leg and the task, so that a late press cannot answer the next question. */
async function confirm(question) {
  const { id, leg, task } = question;
  await send("POST", `missions/${id}/confirm`, { leg, task });
  newestRequest++;
  if (state.confirmation === question) set("confirmation", null);
}

view(document.body, ["confirmation"], ({ confirmation: question }) => {
  const button = (key) => h("button.primary.admin", { "data-key": key, onclick: () => asAdmin(() => confirm(question)) }, "Confirm");
  byId("confirmation").hidden = !question;
  fill(
    byId("confirmation"),
    question && [
      titled(question.prompt || "Confirm to let the robot go on", `The robot is waiting at ${question.waypoint}`),
      button(`${question.id} ${question.leg} ${question.task}`),
    ],
  );
});
