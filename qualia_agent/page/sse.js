// Follows the agent's server-sent events. EventSource cannot send a token, so this uses fetch.
//
// A browser has six connections to a host, and STOP must always get one. So a hidden tab drops its
// stream, and only two windows hold theirs open. Any others look in once a second.

import { pause, request } from "./api.js";

const SEATS = ["qualia-stream-1", "qualia-stream-2"];
const SILENCE_MS = 5000;
const RETRY_MS = 1000;

let lastId = null;
let connection = new AbortController();

/** Start again from the agent's recent events. */
export function rewind() {
  lastId = null;
  connection.abort();
}

export async function follow(handlers, isWanted) {
  document.addEventListener("visibilitychange", () => document.hidden && connection.abort());
  for (;;) {
    if (!document.hidden && isWanted()) await withSeat((isSeated) => listen(handlers, isSeated));
    await pause(RETRY_MS);
  }
}

function withSeat(use, [seat, ...others] = SEATS) {
  if (!seat || !navigator.locks) return use(Boolean(seat)); // plain HTTP from afar has no locks
  return navigator.locks.request(seat, { ifAvailable: true }, (lock) =>
    lock ? use(true) : withSeat(use, others),
  );
}

async function listen(handlers, isSeated) {
  const mine = (connection = new AbortController());
  for await (const { id, event, data } of messages(mine)) {
    lastId = id ?? lastId;
    handlers[event]?.(JSON.parse(data));
    if (event === "scene" && !isSeated) break; // the scene ends the agent's first burst
  }
}

/** Ends when the stream does, or breaks, or falls silent. */
async function* messages(controller) {
  const watch = () => setTimeout(() => controller.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const answer = await request("GET", "events?also=pulse&also=scene", {
      headers: lastId === null ? {} : { "Last-Event-ID": lastId },
      signal: controller.signal,
    });
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(watchdog);
      watchdog = watch();
      const blocks = (unfinished + chunk.value).split("\n\n");
      unfinished = blocks.pop();
      yield* blocks.map(fieldsOf);
    }
  } catch {
    // The banner tells of a lost stream, by the age of the last pulse.
  } finally {
    clearTimeout(watchdog);
    controller.abort();
  }
}

const fieldsOf = (block) =>
  Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
