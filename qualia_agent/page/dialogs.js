// Notices, and questions in a dialog. The dialog is never modal, since STOP must stay clickable.

import { byId, fill, h } from "./dom.js";
import { sentence } from "./format.js";

const NOTICE_MS = 5000;

const dialog = byId("question");
let current = null;
let noticeTimer = 0;

export function notify(text, tone = "") {
  Object.assign(byId("notice"), { textContent: sentence(text), className: tone });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(byId("notice")), tone ? 2 * NOTICE_MS : NOTICE_MS);
}

/** `act` gets the fields' values. If it throws, the question stays open and shows why. A slow one has `busy` text. */
export function ask(question) {
  dismiss();
  current = question;
  const inputs = Object.entries(question.fields ?? {}).map(([name, { label, ...attributes }]) =>
    h("label", label, h("input", { name, type: "text", required: true, autocomplete: "off", ...attributes })),
  );
  fill(byId("question-title"), question.title);
  fill(byId("question-text"), question.text);
  fill(byId("question-submit"), question.verb);
  fill(byId("question-error"));
  byId("question-fields").replaceChildren(...inputs, ...(question.extras ?? []));
  byId("question-submit").disabled = false;
  showProgress(false);
  dialog.show();
}

/** What is under way cannot be cancelled, so the button then only closes the dialog. */
function showProgress(isBusy) {
  byId("question-progress").hidden = !isBusy;
  fill(byId("question-cancel"), isBusy ? "Close" : "Cancel");
}

export const isAsking = () => dialog.open;

export function dismiss() {
  current?.onClose?.();
  current = null;
  dialog.close();
  byId("question-fields").replaceChildren();
}

dialog.onsubmit = async (event) => {
  event.preventDefault();
  const question = current;
  const values = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
  byId("question-submit").disabled = true;
  fill(byId("question-submit"), question.busy ?? question.verb);
  showProgress(Boolean(question.busy));
  fill(byId("question-error"));
  try {
    await question.act(Object.fromEntries(values));
    if (current === question) dismiss();
  } catch (error) {
    if (current !== question) return notify(error.message, "bad");
    fill(byId("question-error"), sentence(error.message));
    fill(byId("question-submit"), question.verb);
    showProgress(false);
    byId("question-submit").disabled = false;
  }
};
dialog.addEventListener("keydown", ({ key }) => key === "Escape" && dismiss());
byId("question-cancel").onclick = dismiss;
