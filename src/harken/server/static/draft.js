// A transcript and its recording. While it has work that was not downloaded, a copy is kept in IndexedDB.

import { showError } from "./dom.js";

const SAVE_DELAY_MS = 250;
const SAVE_DELAY_PER_LINE_MS = 1; // Storing copies every line, which would slow typing in a long transcript.
let databasePromise;

const createId = () => crypto.getRandomValues(new Uint32Array(4)).join("-"); // randomUUID needs a secure context.
const getAudioKeys = (audioId) => IDBKeyRange.bound([audioId, 0], [audioId, Infinity]);

function openDatabase() {
  return (databasePromise ??= new Promise((resolve, reject) => {
    const request = indexedDB.open("harken", 1);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("drafts");
      request.result.createObjectStore("audio");
    };
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  }));
}

/** Call `action` with the object store `storeName`, and return the result of its request once that is committed. */
async function runTransaction(storeName, action) {
  const transaction = (await openDatabase()).transaction(storeName, "readwrite");
  const request = action(transaction.objectStore(storeName));
  transaction.commit();
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request?.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

function buildWavFile(pcmParts, sampleRate, name) {
  const size = pcmParts.reduce((total, part) => total + part.size, 0);
  const format = Uint32Array.of(16, 0x10001, sampleRate, 2 * sampleRate, 0x100002); // PCM, mono, 16 bits.
  const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", format, "data", Uint32Array.of(size)];
  return new File([...header, ...pcmParts], name, { type: "audio/wav" });
}

export class Draft {
  #audioParts;
  #storedAudioPartCount = 0;
  #isAudioStorable = true;
  #id = createId(); // New in each tab, so that two tabs never overwrite each other's corrections.
  #previousId;
  #saveTimer;
  #isStored = false;
  #hasReportedFailure = false;

  /** `audioParts` is one file or, if `fields` has a sampleRate, consecutive blobs of 16-bit samples. */
  constructor(fields, audioParts) {
    this.#audioParts = audioParts;
    this.data = {
      lines: [],
      warnings: [],
      models: [],
      isComplete: false,
      hasUnsavedText: false,
      hasUnsavedAudio: false,
      audioId: createId(),
      ...fields,
    };
  }

  /** Return the drafts that earlier visits or other tabs left, newest first. */
  static async loadAll() {
    const records = await runTransaction("drafts", (store) => store.getAll());
    const drafts = [];
    for (const { id, data } of records) {
      const draft = new Draft(data, await runTransaction("audio", (store) => store.getAll(getAudioKeys(data.audioId))));
      draft.#previousId = id;
      draft.#isStored = true;
      draft.#storedAudioPartCount = draft.#audioParts.length;
      drafts.push(draft);
    }
    return drafts.sort((a, b) => b.data.modifiedAt - a.data.modifiedAt);
  }

  get hasUnsavedWork() {
    return this.data.hasUnsavedText || this.data.hasUnsavedAudio;
  }

  /** Whether closing the tab now would lose work. */
  get isOnlyInMemory() {
    return this.hasUnsavedWork && (!this.#isStored || (this.data.hasUnsavedAudio && !this.#isAudioStorable));
  }

  /** Return the recording as a file, or null if the browser did not keep it. */
  getAudioFile() {
    const { name, sampleRate } = this.data;
    if (!this.#audioParts.length) return null;
    return sampleRate ? buildWavFile(this.#audioParts, sampleRate, name) : this.#audioParts[0];
  }

  appendAudio(pcmPart) {
    this.#audioParts.push(pcmPart);
    this.update({ hasUnsavedAudio: true });
  }

  /** Set `fields` of the data, and schedule storing it. Call this after changing a line, too. */
  update(fields = {}) {
    Object.assign(this.data, fields, { modifiedAt: Date.now() });
    const delay = SAVE_DELAY_MS + SAVE_DELAY_PER_LINE_MS * this.data.lines.length;
    this.#saveTimer ??= setTimeout(() => this.flush(), delay);
  }

  discard() {
    this.update({ hasUnsavedText: false, hasUnsavedAudio: false });
    return this.flush();
  }

  /** Store a scheduled update now. */
  async flush() {
    if (!this.#saveTimer) return;
    clearTimeout(this.#saveTimer);
    this.#saveTimer = null;
    const shouldStore = this.hasUnsavedWork;
    try {
      await runTransaction("drafts", (store) => {
        if (this.#previousId) store.delete(this.#previousId);
        if (shouldStore) store.put({ id: this.#id, data: this.data }, this.#id);
        else store.delete(this.#id);
      });
      this.#isStored = shouldStore;
    } catch {
      this.#isStored = false;
      if (shouldStore) this.#reportFailure("your corrections");
      return;
    }
    await this.#syncAudio(shouldStore);
  }

  /** Audio has its own transaction, so that a recording over the storage quota does not take the text with it. */
  async #syncAudio(shouldStore) {
    const { audioId } = this.data;
    const storedCount = this.#storedAudioPartCount;
    const expectedCount = shouldStore ? this.#audioParts.length : 0;
    if (storedCount === expectedCount || (shouldStore && !this.#isAudioStorable)) return;
    this.#storedAudioPartCount = expectedCount;
    try {
      await runTransaction("audio", (store) => {
        if (!shouldStore) store.delete(getAudioKeys(audioId));
        for (let index = storedCount; index < expectedCount; index++) store.put(this.#audioParts[index], [audioId, index]);
      });
    } catch {
      this.#isAudioStorable = false;
      if (this.data.hasUnsavedAudio) this.#reportFailure("the recording");
    }
  }

  #reportFailure(subject) {
    if (!this.#hasReportedFailure) showError(`This browser cannot store ${subject}. Download before you close the tab.`);
    this.#hasReportedFailure = true;
  }
}
