// How a control reaches the agent, and how its refusal reaches the operator.

import { askForToken, checkAccess, isAdmin } from "./auth.js";
import { call } from "./api.js";
import { refreshAll } from "./feed.js";
import { ask, notify } from "./dialogs.js";

export async function send(method, path, body, options = { patienceMs: 15_000 }) {
  try {
    return await call(method, path, { body, ...options });
  } catch (error) {
    if (error.wantsToken) checkAccess(); // it has been rotated
    throw error;
  } finally {
    if (method !== "GET") refreshAll();
  }
}

export const attempt = (act) => act().catch((error) => notify(error.message, "bad"));

export const asAdmin = (act) => (isAdmin() ? attempt(act) : askForToken());

export const askAdmin = (question) => (isAdmin() ? ask(question) : askForToken());
