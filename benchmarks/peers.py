"""Runs a peer on a manifest, as `harken transcribe -f jsonl` would. Its converted model is made on first use."""

import argparse
import json
import os
from pathlib import Path

from platformdirs import user_cache_path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("peer", choices=["faster-whisper", "transformers", "onnxruntime"])
parser.add_argument("model", help="a Hugging Face id")
parser.add_argument("manifest", type=Path)
parser.add_argument("--beam-size", type=int, default=1)
arguments = parser.parse_args()
folder = user_cache_path("harken-benchmarks") / arguments.peer / arguments.model


def faster_whisper(paths):
    """int8, batched, with its own speech detection."""
    import soundfile
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    if not (folder / "model.bin").exists():
        from ctranslate2.converters import TransformersConverter

        converter = TransformersConverter(arguments.model, copy_files=["tokenizer.json", "preprocessor_config.json"])
        converter.convert(str(folder), quantization="int8", force=True)
    model = BatchedInferencePipeline(WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=os.cpu_count()))
    for path in paths:
        samples = soundfile.read(path, dtype="float32")[0]
        segments, _ = model.transcribe(samples, "en", beam_size=arguments.beam_size, batch_size=8)
        yield "".join(segment.text for segment in segments)


def transformers(paths):
    """The default pipeline."""
    import soundfile
    from transformers import pipeline

    model = pipeline("automatic-speech-recognition", arguments.model, device="cpu")
    return (model(soundfile.read(path, dtype="float32")[0])["text"] for path in paths)


def onnxruntime(paths):
    """wav2vec2 with int8 matrix products; quantising its convolutions too is slower."""
    import onnxruntime
    import soundfile

    if not (folder / "int8.onnx").exists():
        export_wav2vec2()
    session = onnxruntime.InferenceSession(folder / "int8.onnx")
    letters = {token: piece for piece, token in json.loads((folder / "vocab.json").read_text()).items()}
    for path in paths:
        samples = soundfile.read(path, dtype="float32")[0]
        ids = session.run(None, {"x": (samples[None] - samples.mean()) / (samples.var() + 1e-7) ** 0.5})[0][0].argmax(1)
        kept = (token for token, last in zip(ids, [0, *ids], strict=False) if token and token != last)
        yield "".join(map(letters.get, kept)).replace("|", " ")


def export_wav2vec2():
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from transformers import AutoModelForCTC, AutoTokenizer

    AutoTokenizer.from_pretrained(arguments.model).save_pretrained(folder)
    model, plain = AutoModelForCTC.from_pretrained(arguments.model).eval(), folder / "float.onnx"
    torch.onnx.export(model, torch.zeros(1, 16000), plain, input_names=["x"], dynamic_axes={"x": [1]}, dynamo=False)
    options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "weight_type": QuantType.QInt8}
    quantize_dynamic(plain, folder / "int8.onnx", **options)


paths = [json.loads(line)["audio_filepath"] for line in arguments.manifest.read_text().splitlines()]
for text in globals()[arguments.peer.replace("-", "_")](paths):
    print(json.dumps({"pred_text": text}))
