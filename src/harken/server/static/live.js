// Live speech: microphone audio goes to the server and into the draft, and text comes back.

import { CONNECTION_LOST, openLiveSocket } from "./api.js";
import { getElement, showStatus } from "./dom.js";
import { Draft } from "./draft.js";

const AUDIO_PART_SECONDS = 2; // The most audio that a crash of the browser can lose.
const FOLLOW_DISTANCE_PX = 80; // A reader who has scrolled further from the end is not scrolled back.

/** Run `change`, and keep the end of the page in view unless the user is reading or editing elsewhere. */
function followEnd(change) {
  const root = document.documentElement;
  const wasAtEnd = root.scrollHeight - scrollY - innerHeight < FOLLOW_DISTANCE_PX;
  change();
  if (wasAtEnd && !document.activeElement?.isContentEditable) scrollTo(0, root.scrollHeight);
}

function createRecordingName() {
  const localTime = new Date(Date.now() - 60_000 * new Date().getTimezoneOffset());
  return `speech-${localTime.toISOString().slice(0, 19).replace(/\D/g, "-")}.wav`;
}

/**
 * Record until Stop is pressed or the connection ends, and return the view of the result.
 * `showDraft` is called only once there is something to show, so a refused connection replaces nothing.
 */
export async function transcribeMicrophone(language, showDraft) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the microphone only on localhost or over HTTPS.");
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1 } }).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message}`);
  });
  const context = new AudioContext();
  const releaseMicrophone = () => {
    for (const track of microphone.getTracks()) track.stop();
    if (context.state !== "closed") context.close();
    getElement("stop").hidden = true;
  };
  try {
    await context.audioWorklet.addModule("static/microphone.js");
    const node = new AudioWorkletNode(context, "microphone");
    const session = new LiveSession(context.sampleRate, language, showDraft);
    await session.opened;
    node.port.onmessage = ({ data }) => session.sendSamples(data);
    context.createMediaStreamSource(microphone).connect(node);
    const stop = () => {
      releaseMicrophone();
      session.endAudio();
    };
    microphone.getTracks()[0].onended = stop; // The device was unplugged, or its permission was withdrawn.
    Object.assign(getElement("stop"), { hidden: false, onclick: stop });
    getElement("tools").hidden = false;
    getElement("stop").focus();
    showStatus("Listening…");
    return await session.waitForEnd();
  } finally {
    releaseMicrophone();
  }
}

class LiveSession {
  #sampleRate;
  #showDraft;
  #draft;
  #view;
  #socket;
  #closed;
  #blocks = []; // Samples that are not in the draft yet.
  #sampleCount = 0;
  #partialWords = [];
  #hasAudioEnded = false;
  #failure = CONNECTION_LOST;

  constructor(sampleRate, language, showDraft) {
    this.#sampleRate = sampleRate;
    this.#showDraft = showDraft;
    this.#draft = new Draft({ name: createRecordingName(), sampleRate }, []);
    this.#socket = openLiveSocket(sampleRate, language);
    this.#socket.onmessage = ({ data }) => this.#handleUpdate(JSON.parse(data));
    this.#closed = new Promise((resolve) => (this.#socket.onclose = resolve));
    this.opened = Promise.race([new Promise((resolve) => (this.#socket.onopen = resolve)), this.#closed]);
  }

  sendSamples(samples) {
    if (this.#hasAudioEnded) return;
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(samples);
    this.#blocks.push(samples);
    this.#sampleCount += samples.length;
    if (this.#blocks.length * samples.length >= AUDIO_PART_SECONDS * this.#sampleRate) this.#storeAudio();
  }

  endAudio() {
    this.#hasAudioEnded = true;
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send("end");
    showStatus("Finishing…");
  }

  async waitForEnd() {
    await this.#closed;
    this.#hasAudioEnded = true;
    if (this.#failure && !this.#view) throw new Error(this.#failure);
    this.#storeAudio();
    if (this.#failure) followEnd(() => this.#view.appendLines([this.#partialWords]));
    this.#view.finish({ isComplete: !this.#failure, duration: this.#sampleCount / this.#sampleRate });
    if (this.#failure) throw new Error(this.#failure);
    return this.#view;
  }

  #openView() {
    if (this.#view) return;
    this.#view = this.#showDraft(this.#draft, () => this.#socket.close());
    scrollTo(0, document.documentElement.scrollHeight);
  }

  #storeAudio() {
    this.#openView();
    if (this.#blocks.length) this.#draft.appendAudio(new Blob(this.#blocks.splice(0)));
    this.#draft.update({ duration: this.#sampleCount / this.#sampleRate });
  }

  #handleUpdate(update) {
    if (update.type === "error") {
      this.#failure = update.error.message;
      return;
    }
    this.#storeAudio();
    if (update.type === "done") this.#failure = null;
    this.#partialWords = update.type === "partial" ? update.words : [];
    followEnd(() => {
      if (update.type === "final") this.#view.appendLines([update.words]);
      this.#view.showPartial(update.type === "partial" ? update.text : "");
      this.#view.addMetadata(update.type === "partial" ? { warnings: update.warnings } : update);
    });
    if (update.warnings?.length && !this.#hasAudioEnded) showStatus(`Listening… Warning: ${update.warnings[0]}`);
  }
}
