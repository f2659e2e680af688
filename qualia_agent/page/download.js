// Saves an answer of the agent as a file. A plain link cannot send the token.

import { request } from "./api.js";
import { h } from "./dom.js";

const KEPT_MS = 60_000;
const SILENCE_MS = 60_000;

/** Returns the file's name: the agent's, or else `name`. `onProgress` gets the bytes so far. */
export async function download(path, { name = "", onProgress = () => {}, signal } = {}) {
  const control = new AbortController();
  signal?.addEventListener("abort", () => control.abort());
  let [bytes, timer] = [0, 0];
  const keepWaiting = () => {
    clearTimeout(timer);
    timer = setTimeout(() => control.abort(), SILENCE_MS);
  };
  const counter = new TransformStream({
    transform(chunk, output) {
      keepWaiting();
      onProgress((bytes += chunk.length));
      output.enqueue(chunk);
    },
  });
  try {
    keepWaiting();
    const { body, headers } = await request("GET", path, { signal: control.signal });
    const blob = await new Response(body.pipeThrough(counter), { headers }).blob().catch(() => {
      throw new Error("the download was cut off");
    });
    const href = URL.createObjectURL(blob);
    const [, given] = /filename="([^"]+)"/.exec(headers.get("Content-Disposition")) ?? [];
    h("a", { href, download: given ?? name }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
    return given ?? name;
  } finally {
    clearTimeout(timer);
  }
}
