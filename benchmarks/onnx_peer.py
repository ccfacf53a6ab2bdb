"""The peer for Parakeet TDT on a CPU: onnx-asr on ONNX Runtime, with int8 matrix products.

    python benchmarks/onnx_peer.py FOLDER MANIFEST

The model is exported to FOLDER on first use. Quantising only the encoder's matrix products is both
faster and more accurate than the usual export, which quantises its convolutions too.
"""

import json
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

REPOSITORY = "nvidia/parakeet-tdt-0.6b-v3"


def export(folder):
    import torch
    import transformers
    from onnxruntime import quantization

    parakeet = transformers.ParakeetForTDT.from_pretrained(REPOSITORY, attn_implementation="eager").eval()

    def save(name, function, examples, outputs, operators=None, **options):
        wrapper = torch.nn.ModuleList([parakeet]).eval()
        wrapper.forward = function
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            floats, names = f"{scratch}/floats.onnx", {"input_names": list(examples), "output_names": outputs}
            torch.onnx.export(
                wrapper, (*examples.values(),), floats, opset_version=17, dynamo=False, **names, **options
            )
            quantization.quantize_dynamic(floats, folder / f"{name}-model.int8.onnx", operators)

    def encode(audio_signal, length):
        hidden = parakeet.encoder(input_features=audio_signal.transpose(1, 2)).last_hidden_state
        return parakeet.encoder_projector(hidden).transpose(1, 2), (length + 7) // 8

    def step(frame, token, length, *state):
        hidden, state = parakeet.decoder.lstm(parakeet.decoder.embedding(token), state)
        joint = torch.relu(frame.transpose(1, 2) + parakeet.decoder.decoder_projector(hidden))
        return parakeet.joint.head(joint), length + 0, *state

    # The names of inputs and outputs are those that onnx-asr asks for.
    folder.mkdir(parents=True, exist_ok=True)
    config, width = parakeet.config, parakeet.config.decoder_hidden_size
    features = {"audio_signal": torch.randn(1, 128, 800), "length": torch.tensor([800])}
    axes = {"audio_signal": {2: "time"}, "outputs": {2: "frames"}}
    save("encoder", encode, features, ["outputs", "encoded_lengths"], ["MatMul"], dynamic_axes=axes)
    inputs = {"encoder_outputs": torch.randn(1, width, 1), "targets": torch.tensor([[1]])}
    inputs |= {"target_length": torch.tensor([1])} | {f"input_states_{n}": torch.zeros(2, 1, width) for n in (1, 2)}
    save("decoder_joint", step, inputs, ["outputs", "lengths", "output_states_1", "output_states_2"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    with (folder / "vocab.txt").open("w", encoding="utf-8") as file:
        for i in range(config.vocab_size):
            print("<blk>" if i == config.blank_token_id else tokenizer.convert_ids_to_tokens(i), i, file=file)
    (folder / "config.json").write_text('{"features_size": 128, "subsampling_factor": 8}')


def transcribe(folder, manifest):
    import onnx_asr
    import onnxruntime
    import soundfile

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = os.cpu_count()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # Or the idle session holds a core.
    recognizer = onnx_asr.load_model("nemo-conformer-tdt", folder, quantization="int8", sess_options=settings)
    for row in map(json.loads, manifest.read_text().splitlines()):
        samples, _ = soundfile.read(row["audio_filepath"], dtype="float32")
        if len(samples) < 60 * 16000:
            print(json.dumps({"pred_text": recognizer.recognize(samples)}))
            continue
        # One segment at a time, since this export has no masks; that also spares it the padding.
        detector = onnx_asr.load_vad("silero", Path(find_spec("silero_vad").origin).with_name("data"))
        segments = recognizer.with_vad(detector, batch_size=1, min_silence_duration_ms=500).recognize(samples)
        print(json.dumps({"pred_text": " ".join(segment.text for segment in segments)}))


if __name__ == "__main__":
    folder, manifest = map(Path, sys.argv[1:])
    if not (folder / "config.json").exists():
        export(folder)
    transcribe(folder, manifest)
