"""Seconds of audio trained each second, against the transformers Trainer: the same layers, precision and batch size."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import first, run, utterances

import harken

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--seconds", type=float, default=300, help="of audio")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
parser.add_argument("--only", choices=["transformers", "harken"])
arguments = parser.parse_args()
MODEL, BATCH_SECONDS, WARM_STEPS = "facebook/wav2vec2-base-960h", 32, 3
rows = list(first(utterances(arguments.corpus), arguments.seconds))
total = sum(row.duration for row in rows)


def own(folder):
    """Each step's time and the audio so far, here and below."""
    for name, part in (("train", rows), ("dev", rows[:1])):
        lines = (json.dumps({"audio_filepath": str(Path(u.audio).resolve()), "text": u.text}) + "\n" for u in part)
        (folder / f"{name}.jsonl").write_text("".join(lines))
    marks, heard = [], total * arguments.epochs
    settings = [f"epochs={arguments.epochs}", "validations=1", "speeds=1", f"precision={arguments.precision}"]
    options = dict(init=MODEL, set=settings, progress=lambda done, _: marks.append((time.perf_counter(), done * heard)))
    harken.train("finetune", folder / "train.jsonl", folder / "dev.jsonl", folder / "out", **options)
    return marks[:-1]  # The last includes a validation.


def peer(folder):
    import transformers

    processor, marks, heard = transformers.AutoProcessor.from_pretrained(MODEL), [], []
    model = transformers.Wav2Vec2ForCTC.from_pretrained(
        MODEL, layerdrop=0.05, attention_dropout=0, activation_dropout=0, feat_proj_dropout=0, final_dropout=0
    )
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("encoder.layers" in name or "lm_head" in name)
    model.freeze_feature_encoder()
    model.wav2vec2.masked_spec_embed.data.zero_()  # The checkpoint lacks it.
    clips = (row.recording().samples() for row in rows)
    values = (processor(clip, sampling_rate=16000).input_values[0] for clip in clips)
    data = [dict(input_values=x, labels=processor(text=u.text).input_ids) for x, u in zip(values, rows, strict=True)]

    def collate(items):
        labels = processor.tokenizer.pad([{"input_ids": item["labels"]} for item in items], return_tensors="pt")
        batch = processor.pad([{"input_values": item["input_values"]} for item in items], return_tensors="pt")
        heard.append(sum(len(item["input_values"]) for item in items) / 16000)
        return {**batch, "labels": labels.input_ids.masked_fill(labels.attention_mask == 0, -100)}

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            marks.append((time.perf_counter(), sum(heard[: len(marks) + 1])))

    settings = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=round(BATCH_SECONDS * len(rows) / total),
        train_sampling_strategy="group_by_length",
        num_train_epochs=arguments.epochs,
        bf16=arguments.precision == "bf16",
        use_cpu=True,
        optim="adamw_torch_fused",
        save_strategy="no",
        disable_tqdm=True,
    )
    transformers.Trainer(model, settings, collate, data, processing_class=processor, callbacks=[Clock()]).train()
    return marks


if arguments.only:
    with tempfile.TemporaryDirectory() as scratch:
        steps = (own if arguments.only == "harken" else peer)(Path(scratch))
    seconds, audio = np.subtract(steps[-1], steps[WARM_STEPS])
    print(audio / seconds)
else:
    runs = {kind: run(sys.executable, *sys.argv, "--only", kind) for kind in ("transformers", "harken")}
    speeds = {kind: float(each.output.split()[-1]) for kind, each in runs.items()}
    for kind, speed in speeds.items():
        ratio, peak = speed / speeds["transformers"], runs[kind].peak_megabytes
        print(f"{kind:13}{speed:6.1f} s of audio a second ({ratio:.2f}x), {peak:.0f} MB")
