// Pan, pinch, wheel and keys on the map. A press that does not move is a tap.

import { middle, pan, zoom } from "./camera.js";

const TAP_TOLERANCE_PX = 6;
const STEP_PX = 40;

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export function watchGestures(canvas, { onTap, onHover }) {
  const pointers = new Map();
  let isTap = false;
  let tapped = null;
  const at = (event) => [event.offsetX, event.offsetY];

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    tapped = null;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, at(event));
    isTap = pointers.size === 1;
  };
  canvas.onpointermove = (event) => {
    const [was, now] = [pointers.get(event.pointerId), at(event)];
    if (!was) return onHover(now);
    if (isTap && distance(was, now) < TAP_TOLERANCE_PX) return;
    isTap = false;
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find((pointer) => pointer !== now);
    pan((now[0] - was[0]) / pointers.size, (now[1] - was[1]) / pointers.size);
    if (other && distance(was, other)) {
      const between = [(now[0] + other[0]) / 2, (now[1] + other[1]) / 2];
      zoom(distance(now, other) / distance(was, other), between);
    }
  };
  canvas.onpointerup = (event) => {
    if (pointers.delete(event.pointerId) && isTap) tapped = at(event);
  };
  // Not before the click: after a touch it would go to whatever the tap had opened under the finger.
  canvas.onclick = () => {
    if (tapped) onTap(tapped);
    tapped = null;
  };
  canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onpointerleave = () => onHover(null);

  const onWheel = (event) => {
    event.preventDefault();
    const perUnit = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002; // lines, pinch, pixels
    zoom(Math.exp(-event.deltaY * perUnit), at(event));
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });

  canvas.onkeydown = (event) => {
    const step = event.shiftKey ? STEP_PX / 8 : STEP_PX;
    const act = {
      ArrowLeft: () => pan(step, 0),
      ArrowRight: () => pan(-step, 0),
      ArrowUp: () => pan(0, step),
      ArrowDown: () => pan(0, -step),
      "+": () => zoom(1.25),
      "=": () => zoom(1.25),
      "-": () => zoom(0.8),
      Enter: () => event.repeat || onTap(middle()),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  };
}
