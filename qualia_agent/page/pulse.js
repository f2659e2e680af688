// The Pulse: the braid, belief over time, the pace gate, the nodes and the machine.

import { byId, fill, h } from "./dom.js";
import { HISTORY } from "./feed.js";
import { fixed, timestamp, NONE, size, humanize } from "./format.js";
import { view } from "./store.js";
import { gauge, pairs } from "./widgets.js";

const GAP_S = 4;
const TONES = {
  ok: "good", degraded: "warn", stalled: "bad", down: "bad",
  fresh: "good", holding: "warn", stale: "bad", off: "idle",
};

const panel = byId("pulse");

view(panel, ["braid"], ({ braid }) => {
  if (!braid) return;
  byId("braid").title = braid.schema_version;
  fill(
    byId("braid"),
    pairs({
      Session: braid.session_id,
      Generation: braid.generation,
      "Open missions": braid.open_missions,
      "Last promotion": timestamp(braid.last_promotion_ns),
      "Last quarantine": timestamp(braid.last_quarantine_ns),
    }),
  );
});

view(panel, ["pulse"], ({ pulse, history }) => {
  if (!pulse) return;
  fill(byId("belief"), paceRow(pulse.pace), lagRow(history), pulse.layers.map((_, i) => layerRow(history, i)));
  fill(byId("nodes"), nodeTable(pulse.nodes));
  fill(byId("machine"), gauges(pulse.host));
});

const paceRow = ({ state, pace_ms: paceMs, belief_age_ms: ageMs }) =>
  h(
    "div.row",
    { title: "The age of the newest belief, and its limit (the pace)" },
    h("span.grow", "Pace gate"),
    state !== "off" && h("small", `${fixed(ageMs, 0)} of ${paceMs} ms`),
    h(`span.tag.${TONES[state]}`, state),
  );

function lagRow(history) {
  const lagMs = history.at(-1).belief_lag_ms;
  return h(
    lagMs === null ? "div.trend.faint" : "div.trend.good",
    h("span", "Lag"),
    sparkline(history, (pulse) => pulse.belief_lag_ms),
    h("span", lagMs === null ? NONE : `${fixed(lagMs, 0)} ms`),
  );
}

function layerRow(history, index) {
  const { name, free_energy: energy, age_s: ageS } = history.at(-1).layers[index];
  const title = energy === null ? "No data" : `Free energy in nats, written ${fixed(ageS, 1)} s ago`;
  return h(
    energy === null || ageS > GAP_S ? "div.trend.faint" : "div.trend",
    { title },
    h("span", humanize(name)),
    sparkline(history, (pulse) => pulse.layers[index].free_energy),
    h("span", fixed(energy, Math.abs(energy) < 100 ? 2 : 0)),
  );
}

/** Scaled to its own range. The line breaks where data is missing. */
function sparkline(history, read) {
  const nowNs = history.at(-1).stamp_ns;
  const points = history
    .map((pulse) => [HISTORY - (nowNs - pulse.stamp_ns) / 1e9, read(pulse)])
    .filter(([atS, value]) => atS >= 0 && atS <= HISTORY && value !== null);
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const steps = points.map(([atS, value], index) => {
    const isJoined = index > 0 && atS - points[index - 1][0] < GAP_S;
    return `${isJoined ? "L" : "M"}${atS.toFixed(1)} ${(1 - (value - low) / (high - low || 1)).toFixed(2)}`;
  });
  return h(
    "svg",
    { viewBox: `0 0 ${HISTORY} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    h("path.base", { d: `M0 1H${HISTORY}` }),
    h("path", { d: steps.join("") }),
  );
}

const nodeTable = (nodes) => [
  h("thead", h("tr", ["Nodes", "Hz", "CPU", "MB"].map((name) => h("th", { scope: "col" }, name)))),
  h("tbody", Object.entries(nodes).map(([name, node]) => nodeRows(name, node))),
];

function nodeRows(name, { status, reason, rate_hz: rateHz, cpu_cores: cores, memory_mb: memoryMb, ...node }) {
  const restarts = `restarted ${node.restarts === 1 ? "once" : `${node.restarts} times`}`;
  const cpu = cores === null ? NONE : `${fixed(100 * cores, 0)}%`;
  return [
    h(
      "tr",
      h(`th.dot.${TONES[status]}`, { scope: "row", title: status }, name),
      [fixed(rateHz, 1), cpu, fixed(memoryMb, 0)].map((value) => h("td", value)),
    ),
    status !== "ok" && h("tr", h(`td.${TONES[status]}`, { colspan: 4 }, reason ? `${status}: ${reason}` : status)),
    node.restarts > 0 &&
      h("tr", h("td.warn", { colspan: 4 }, `${restarts}, last at ${timestamp(Date.parse(node.restarted_at) * 1e6)}`)),
  ];
}

const gauges = (host) => [
  gauge("CPU", `${fixed(host.cpu_cores, 1)} of ${host.cores} cores`, host.cpu_cores / host.cores),
  gauge(
    "Memory",
    `${size(1e6 * host.memory_used_mb)} of ${size(1e6 * host.memory_total_mb)}`,
    host.memory_used_mb / host.memory_total_mb,
  ),
  gauge("Disk", `${size(1e6 * host.disk_free_mb)} free`, 1 - host.disk_free_mb / host.disk_total_mb),
];
