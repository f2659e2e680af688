// Debounces commands. The second click of a double click must not hit what has moved under the pointer:
// the next row's Cancel, the Resume that replaced Pause, or the map behind a dialog. So after a command,
// a small transparent element briefly covers the spot that was pressed. STOP stays above it.

import { isAsking } from "./dialogs.js";
import { h } from "./dom.js";

const COVER_MS = 700;
const COMMANDS = ".panel button:not(#pad *), #queue button, dialog .end button, #hint .primary, #confirmation button, #results button";

function coverSpot({ detail, clientX, clientY }) {
  if (!detail) return; // a click from the keyboard has none
  const cover = h("div.cover");
  Object.assign(cover.style, { left: `${clientX}px`, top: `${clientY}px` });
  cover.onmousedown = (event) => event.preventDefault(); // it would take the focus
  document.body.append(cover);
  setTimeout(() => cover.remove(), COVER_MS);
}

addEventListener("click", (event) => event.target.closest(COMMANDS) && coverSpot(event), { capture: true });
addEventListener("click", (event) => event.target.id === "map" && isAsking() && coverSpot(event));
