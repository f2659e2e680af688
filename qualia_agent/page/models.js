// The Workbench's models: generations to approve or roll back, and their evaluation rounds.

import { askAdmin, send } from "./commands.js";
import { byId, fill, h } from "./dom.js";
import { timestamp, sentence, shortHash, humanize } from "./format.js";
import { view } from "./store.js";
import { adminAction, listOr, titled } from "./widgets.js";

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
    fields: { reason: { label: "Reason", maxlength: 500 }, by: { label: "Your name", maxlength: 64, required: false } },
    verb: "Roll back",
    act: (body) => send("POST", `models/${number}/rollback`, body),
  });

/** What happened to it, oldest first, each with its own time. */
function story(generation) {
  const { generation: number, approved_by: approver, rolled_back_to: target, rolled_back_by: author } = generation;
  const move = `rolled back from ${number} to ${target || "0 (no model)"}${author && ` by ${author}`}`;
  return [
    [generation.promoted_ns, approver ? "promoted" : "promoted, not approved"],
    approver && [generation.approved_ns, `approved by ${approver}`],
    target !== null && [generation.rolled_back_ns, `${move}: ${generation.rolled_back}`],
  ].filter(Boolean).map(([stampNs, text]) => h("small", `${timestamp(stampNs)} · ${text}`));
}

function generationRow(generation, current) {
  const { generation: number, approved_by: approver, rolled_back: rollbackReason } = generation;
  const isCurrent = number === current;
  return h(
    "li",
    { "data-key": number },
    h(
      "div.row",
      h("span.grow", `Generation ${number}`, story(generation)),
      isCurrent ? h("span.tag.good", "current") : rollbackReason !== null && h("span.tag.warn", "rolled back"),
    ),
    isCurrent &&
      h("div.row", !approver && adminAction("Approve", () => approve(number)), adminAction("Roll back", () => rollBack(number))),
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
