// The theme's colours, for the canvas.

const style = getComputedStyle(document.documentElement);
const NAMES = "background line text faint good warn bad floor wall trail frontier moving slow swept to-do dock".split(" ");

export const palette = Object.fromEntries(
  NAMES.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]),
);
export const FONT = `500 12px ${style.fontFamily}`;
