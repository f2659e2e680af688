// The Workbench's models: generations to approve or roll back, and their evaluation rounds.

import { askAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { timestamp, sentence, shortHash, humanize } from "./format.js";
import { view } from "./store.js";
import { action, listOr, titled } from "./widgets.js";

const approve = (number) =>
  askAdmin({
    title: `Approve generation ${number}`,
    text: "Its alarms will be able to slow the robot.",
    fields: { by: { label: "Your name" } },
    verb: "Approve",
    act: (body) => send("POST", `models/${number}/approve`, body),
  });

const rollBack = (number) =>
  askAdmin({
    title: `Roll back generation ${number}`,
    text: "It will never be used again. The last good generation, if any, replaces it.",
    fields: { reason: { label: "Reason" } },
    verb: "Roll back",
    act: (body) => send("POST", `models/${number}/rollback`, body),
  });

function generationRow(generation, current) {
  const { generation: number, approved_by: approver, rolled_back: rollbackReason } = generation;
  const isCurrent = number === current;
  const status = rollbackReason ?? (approver ? `approved by ${approver}` : "not approved");
  return h(
    "li",
    { "data-key": number },
    h(
      "div.row",
      titled(`Generation ${number}`, `${timestamp(generation.promoted_ns)} · ${status}`),
      isCurrent ? h("span.tag.good", "current") : rollbackReason !== null && h("span.tag.warn", "rolled back"),
    ),
    isCurrent &&
      h("div.row", !approver && action("Approve", () => approve(number)), action("Roll back", () => rollBack(number))),
  );
}

function gateRow({ name, passed, figure, wanted, detail }) {
  const result = figure === null ? detail : `${Number(figure.toPrecision(3))}, and must be ${wanted}`;
  const tag = passed ? h("span.tag.good", "passed") : h("span.tag.bad", "failed");
  return h("li", h("div.row", titled(humanize(name), result), tag));
}

const roundRow = (round) =>
  h(
    "details",
    { "data-key": round.number },
    h("summary", `Round ${round.number}: `, round.generation ? `promoted to ${round.generation}` : "refused"),
    h("p.faint", `${timestamp(round.stamp_ns)} · candidate ${shortHash(round.candidate)}`),
    h("p", sentence(round.reason)),
    h("ul.list", round.gates.map(gateRow)),
  );

view(byId("workbench"), ["models"], ({ models }) => {
  if (!models) return;
  const waiting = models.waiting.map((candidate) =>
    h("li", titled(`Candidate ${shortHash(candidate)}`, "Waiting for evaluation")),
  );
  const generations = models.generations.toReversed().map((each) => generationRow(each, models.generation));
  fill(byId("generations"), listOr([...waiting, ...generations], "No model has been promoted yet"));
  fill(byId("rounds"), models.rounds.toSorted((a, b) => b.number - a.number).map(roundRow));
});
