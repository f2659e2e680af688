// The access token: read from the URL that `qualia link` prints, or pasted by the user.

import { call, storeToken } from "./api.js";
import { byId, h } from "./dom.js";
import { ask, notify } from "./dialogs.js";
import { set, state, view } from "./store.js";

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

function readTokenFromUrl() {
  if (!new URLSearchParams(location.hash.slice(1)).has("token")) return false;
  storeToken(parseToken(location.hash) ?? "");
  history.replaceState(null, "", location.pathname);
  return true;
}

readTokenFromUrl();
addEventListener("hashchange", () => readTokenFromUrl() && checkAccess());
addEventListener("storage", checkAccess); // another tab has stored a token
byId("unlock").onclick = askForToken;

view(document.body, ["access", "connection"], ({ access, connection }) => {
  byId("unlock").hidden = connection !== "locked" && (!access || isAdmin());
});
view(document.body, ["connection"], ({ connection }) => connection === "locked" && askForToken());
