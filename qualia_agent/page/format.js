// Formats numbers, times and names for display.

export const NONE = "–";

export const fixed = (value, digits) =>
  value == null ? NONE : (Number(value.toFixed(digits)) + 0).toFixed(digits).replace("-", "−");

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const humanize = (name) => sentence(name.replaceAll("_", " "));
export const position = ({ x, y }) => `${fixed(x, 1)}, ${fixed(y, 1)}`;
export const shortHash = (sha256) => sha256.slice(0, 12);

export function duration(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return `${Math.floor(seconds / 3600)} h`;
}

export function size(bytes) {
  if (bytes < 1e6) return `${fixed(bytes / 1e3, 0)} kB`;
  if (bytes < 1e9) return `${fixed(bytes / 1e6, bytes < 1e7 ? 1 : 0)} MB`;
  return `${fixed(bytes / 1e9, bytes < 1e11 ? 1 : 0)} GB`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function timestamp(stampNs) {
  if (!stampNs) return "never";
  const date = new Date(stampNs / 1e6);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DAY.format(date)} ${TIME.format(date)}`;
}
