// Sends the operator's commands to the agent, and shows their errors.

import { askForToken, checkAccess, isAdmin } from "./auth.js";
import { call } from "./api.js";
import { refreshAll } from "./feed.js";
import { ask, notify } from "./dialogs.js";

export async function send(method, path, body, options = { timeoutMs: 15_000 }) {
  try {
    return await call(method, path, { body, ...options });
  } catch (error) {
    if (error.needsToken) checkAccess(); // the token has been rotated
    throw error;
  } finally {
    if (method !== "GET") refreshAll();
  }
}

export const attempt = (act) => act().catch((error) => notify(error.message, "bad"));

export const asAdmin = (act) => (isAdmin() ? attempt(act) : askForToken());

export const askAdmin = (question) => (isAdmin() ? ask(question) : askForToken());
