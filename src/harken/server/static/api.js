// The client of the server's routes.

import { getElement } from "./dom.js";

const RENDER_TIMEOUT_MS = 30_000;
export const CONNECTION_LOST = "The connection to the server was lost.";

const getKeyBytes = () => [...new TextEncoder().encode(getElement("key").value)];

function throwNetworkError(error, message) {
  throw error.name === "AbortError" ? error : new Error(message, { cause: error });
}

async function sendRequest(path, options = {}) {
  const keyBytes = getKeyBytes();
  const headers = keyBytes.length ? { Authorization: `Bearer ${String.fromCharCode(...keyBytes)}` } : {};
  const response = await fetch(path, { ...options, headers }).catch((error) =>
    throwNetworkError(error, "The server cannot be reached."),
  );
  if (response.status === 401) getElement("locked").hidden = false;
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // A proxy's error page is not JSON.
  throw new Error(body?.error?.message ?? `The server responded with status ${response.status}.`);
}

function postForm(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return sendRequest(path, { method: "POST", body, signal });
}

export async function fetchModelName() {
  const response = await sendRequest("v1/models");
  return (await response.json()).data[0].id;
}

/** Yield the server-sent events for `file`, up to and including transcript.text.done. */
export async function* streamTranscription(file, language, signal) {
  const fields = { file, language, stream: "true", timestamp_granularities: "word,segment" };
  const response = await postForm("v1/audio/transcriptions", fields, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffered = "";
  while (true) {
    const { value, done } = await reader.read().catch((error) => throwNetworkError(error, CONNECTION_LOST));
    signal.throwIfAborted();
    if (done) throw new Error(CONNECTION_LOST);
    const messages = (buffered + value).split("\n\n");
    buffered = messages.pop();
    for (const message of messages) {
      const event = JSON.parse(message.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
      if (event.type === "transcript.text.done") return;
    }
  }
}

export async function fetchPlayableAudio(file, signal) {
  return (await postForm("v1/playback", { file }, signal)).blob();
}

export async function fetchRenderedFile(request) {
  const options = { method: "POST", body: JSON.stringify(request), signal: AbortSignal.timeout(RENDER_TIMEOUT_MS) };
  return (await sendRequest("v1/render", options)).blob();
}

export function openLiveSocket(sampleRate, language) {
  const url = new URL("v1/audio/live", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({ sample_rate: sampleRate, language });
  const hexKey = getKeyBytes().map((byte) => byte.toString(16).padStart(2, "0")).join("");
  return new WebSocket(url, ["harken", `key.${hexKey}`]);
}
