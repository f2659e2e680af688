// The access token: read from the URL that `qualia link` prints, or pasted by the user.

import { call, sleep, storedToken, storeToken } from "./api.js";
import { byId, h } from "./dom.js";
import { ask, notify } from "./dialogs.js";
import { set, state, view } from "./store.js";

const SCOPES = ["read", "peer", "admin"];
const RETRY_MS = 1000;

export const isAdmin = () => state.access?.scope === "admin";

function parseToken(text) {
  const token = new URLSearchParams(text.split("#")[1]).get("token") ?? text;
  return /^[!-~]+$/.test(token) ? token : null;
}

export const checkAccess = () =>
  call("GET", "access").then((access) => set("access", access), () => {});

export function askForToken() {
  ask({
    title: state.connection === "locked" ? "This robot needs a token" : "Unlock the controls",
    text: ["Run ", h("code", "qualia link"), " on the robot, then open the link that it prints, or paste it here."],
    fields: { link: { label: "Link or token", type: "password" } },
    verb: "Unlock",
    async act({ link }) {
      const token = parseToken(link);
      if (!token) throw new Error("that is neither a link nor a token");
      const access = await call("GET", "access", { token });
      if (access.scope !== "admin" && state.connection !== "locked") {
        throw new Error("that is not this robot’s admin token");
      }
      storeToken(token);
      set("access", access);
      notify(isAdmin() ? "The controls are unlocked" : "You can watch, and stop the robot");
    },
  });
}

/** The index of its scope, or -1 if it is refused. It waits until the agent answers. */
async function rankOf(token) {
  for (;; await sleep(RETRY_MS)) {
    try {
      return SCOPES.indexOf((await call("GET", "access", { token })).scope);
    } catch (error) {
      if (error.needsToken) return -1;
    }
  }
}

/** A link never narrows what this browser may do: the stored token stays while it allows more. */
export async function takeTokenFromUrl() {
  if (!new URLSearchParams(location.hash.slice(1)).has("token")) return;
  const [offered, stored] = [parseToken(location.hash), storedToken()];
  history.replaceState(null, "", location.pathname);
  if (!offered || offered === stored) return;
  if (!stored || (await rankOf(offered)) >= (await rankOf(stored))) storeToken(offered);
}

addEventListener("hashchange", () => takeTokenFromUrl().then(checkAccess));
addEventListener("storage", checkAccess); // another tab has stored a token
byId("unlock").onclick = askForToken;

view(document.body, ["access", "connection"], ({ access, connection }) => {
  const isViewOnly = connection === "locked" || Boolean(access && !isAdmin());
  byId("access").hidden = !isViewOnly;
  byId("access-note").hidden = connection === "locked";
  document.body.classList.toggle("view-only", isViewOnly);
});
view(document.body, ["connection"], ({ connection }) => connection === "locked" && askForToken());
