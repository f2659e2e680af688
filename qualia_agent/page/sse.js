// Reads the agent's server-sent events. EventSource cannot send a token, so this uses fetch.
//
// A browser has six connections to a host, and STOP must always get one. So a hidden tab drops its
// stream, and only two windows hold theirs open. Any others reconnect once a second for one update.

import { request, sleep } from "./api.js";

const LOCKS = ["qualia-stream-1", "qualia-stream-2"];
const IDLE_TIMEOUT_MS = 5000;
const RETRY_MS = 1000;

let lastId = null;
let connection = new AbortController();

/** Start again from the agent's recent events. */
export function restartStream() {
  lastId = null;
  connection.abort();
}

export async function follow(handlers, isWanted) {
  document.addEventListener("visibilitychange", () => document.hidden && connection.abort());
  for (;;) {
    if (!document.hidden && isWanted()) await withLock((hasLock) => listen(handlers, hasLock));
    await sleep(RETRY_MS);
  }
}

function withLock(use, [name, ...others] = LOCKS) {
  if (!name || !navigator.locks) return use(Boolean(name)); // Web Locks need HTTPS or localhost
  return navigator.locks.request(name, { ifAvailable: true }, (lock) =>
    lock ? use(true) : withLock(use, others),
  );
}

async function listen(handlers, hasLock) {
  connection = new AbortController();
  for await (const { id, event, data } of messages(connection)) {
    lastId = id ?? lastId;
    handlers[event]?.(JSON.parse(data));
    if (event === "scene" && !hasLock) break; // the scene is the last event of the first update
  }
}

/** Ends when the stream closes, fails or times out. */
async function* messages(controller) {
  const startWatchdog = () => setTimeout(() => controller.abort(), IDLE_TIMEOUT_MS);
  let watchdog = startWatchdog();
  try {
    const response = await request("GET", "events?also=pulse&also=scene", {
      headers: lastId === null ? {} : { "Last-Event-ID": lastId },
      signal: controller.signal,
    });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(watchdog);
      watchdog = startWatchdog();
      const blocks = (unfinished + chunk.value).split("\n\n");
      unfinished = blocks.pop();
      yield* blocks.map(fieldsOf);
    }
  } catch {
    // The banner reports a lost stream, from the age of the last `pulse` event.
  } finally {
    clearTimeout(watchdog);
    controller.abort();
  }
}

const fieldsOf = (block) =>
  Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
