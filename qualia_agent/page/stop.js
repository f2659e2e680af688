// STOP. `state.stopRequest` is "sent" from the press, "failed" once an attempt has, and null when it is confirmed.

import { call, sleep } from "./api.js";
import { byId } from "./dom.js";
import { onArmResponse } from "./feed.js";
import { notify } from "./dialogs.js";
import { set, state, view } from "./store.js";
import { releaseAll } from "./teleop.js";

export let stopPresses = 0;

/** Retries until the agent responds. A later press replaces this retry loop. */
async function stop() {
  releaseAll();
  set("stopRequest", state.stopRequest ?? "sent");
  for (const thisPress = ++stopPresses; thisPress === stopPresses; await sleep(500)) {
    try {
      const { warning, ...armState } = await call("POST", "stop", { timeoutMs: 2000 });
      onArmResponse(armState);
      if (warning) notify(warning, "warn");
      return set("stopRequest", null);
    } catch {
      if (thisPress === stopPresses) set("stopRequest", "failed");
    }
  }
}

byId("stop").onclick = stop;
// A touch that slides a little, or begins while another holds the pad, fires no click event.
byId("stop").addEventListener("pointerdown", ({ pointerType }) => pointerType !== "mouse" && stop());
addEventListener("keydown", ({ key, target, repeat, ctrlKey, metaKey }) => {
  const isTyping = target.matches("[type=text], [type=search], [type=password], [type=number]");
  if (key?.toLowerCase() === "x" && !(isTyping || repeat || ctrlKey || metaKey)) stop();
});

view(document.body, ["stopRequest"], ({ stopRequest }) => byId("stop").classList.toggle("pending", Boolean(stopRequest)));
