// Playback. A file that the browser cannot decode is replaced by the server's FLAC version of it.

import { fetchPlayableAudio } from "./api.js";
import { getElement, showError } from "./dom.js";

const LEAD_SECONDS = 0.15;
const TAIL_SECONDS = 0.25;
const POLL_INTERVAL_MS = 20; // The timeupdate event fires only about four times a second.
const player = getElement("player");
let file;
let state; // "original", "transcoding", "transcoded", or "failed" until the next attempt to play.
let transcoding;
let pendingRange; // Requested before the audio had loaded.
let stopTimer;

/** Load `audioFile`, or hide the player if it is null. */
export function setAudio(audioFile) {
  transcoding?.abort();
  clearInterval(stopTimer);
  file = audioFile;
  state = "original";
  pendingRange = null;
  player.hidden = !file;
  setSource(file);
}

export const getAudioDuration = () => (Number.isFinite(player.duration) ? player.duration : null);

export function playRange(range) {
  if (!file) return;
  clearInterval(stopTimer);
  pendingRange = range;
  if (state === "failed") transcode();
  if (state === "transcoding" || player.error || player.readyState < player.HAVE_METADATA) return;
  const startTime = Math.max(0, range.start - LEAD_SECONDS);
  player.currentTime = startTime;
  player.play().catch(() => {}); // A decoding failure also fires the error event.
  stopTimer = setInterval(() => {
    const isInRange = player.currentTime > startTime - LEAD_SECONDS && player.currentTime < range.end + TAIL_SECONDS;
    if (isInRange && !player.paused) return;
    clearInterval(stopTimer);
    if (player.error) return;
    pendingRange = null;
    player.pause();
  }, POLL_INTERVAL_MS);
}

function setSource(blob) {
  URL.revokeObjectURL(player.src);
  if (blob) player.src = URL.createObjectURL(blob);
  else player.removeAttribute("src");
  player.load();
}

async function transcode() {
  clearInterval(stopTimer);
  state = "transcoding";
  transcoding = new AbortController();
  try {
    const blob = await fetchPlayableAudio(file, transcoding.signal);
    state = "transcoded";
    setSource(blob);
  } catch (error) {
    if (error.name === "AbortError") return;
    state = "failed";
    showError(`This browser cannot play ${file.name}, and it could not be converted. ${error.message}`);
  }
}

player.addEventListener("error", () => {
  if (state === "original" && file) transcode();
  else if (state === "transcoded") showError(`This browser cannot play ${file.name}.`);
});
player.addEventListener("canplaythrough", () => {
  // Chromium reports no error for a video of which it can decode only the picture, as with AC-3 sound.
  if (state !== "original" || player.webkitAudioDecodedByteCount !== 0) return;
  player.pause();
  transcode();
});
player.addEventListener("loadedmetadata", () => pendingRange && playRange(pendingRange));
