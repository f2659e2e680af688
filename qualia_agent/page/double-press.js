// The second half of a double press must not land on whatever has moved under the finger: the next
// row's Cancel, the Resume that took the place of Pause, or the map behind a question. So for a
// moment after a command, a small transparent cover lies where it was pressed. STOP stays above it.

import { h } from "./dom.js";

const COVER_MS = 700;
const COMMANDS = ".panel button:not(#pad *), #queue button, dialog .end button, #hint .primary";

addEventListener(
  "click",
  ({ target, detail, clientX, clientY }) => {
    if (!detail || !target.closest(COMMANDS)) return; // a key's click has no detail
    const cover = h("div.cover");
    Object.assign(cover.style, { left: `${clientX}px`, top: `${clientY}px` });
    cover.onmousedown = (event) => event.preventDefault(); // it would take the focus
    document.body.append(cover);
    setTimeout(() => cover.remove(), COVER_MS);
  },
  { capture: true },
);
