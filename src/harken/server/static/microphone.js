// Runs on the audio thread, and passes 16-bit samples on about ten times a second.
registerProcessor("microphone", class extends AudioWorkletProcessor {
  samples = [];

  process([[channel]]) {
    for (const sample of channel ?? []) this.samples.push(Math.max(-1, Math.min(1, sample)) * 32767);
    if (this.samples.length >= sampleRate / 10) this.port.postMessage(Int16Array.from(this.samples.splice(0)));
    return true;
  }
});
