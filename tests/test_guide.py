"""The commands of "Your own language", as they are printed. The models that they name are tiny random ones here."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest

import harken
from support.media import write
from support.text import make_bert, sentences
from support.tiny import make_checkpoint
from support.training import read_result, select_last_snapshot

GUIDE = (Path(__file__).parents[1] / "docs/your-own-language.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("has_dialects", [True, False])
def test_guide_commands_produce_their_results(cli, speech, tmp_path, monkeypatch, has_dialects):
    select_last_snapshot(monkeypatch)
    guide = GUIDE if has_dialects else GUIDE[: GUIDE.index("## 5.")]
    rows = [("file", "text", "speaker", "dialect")]
    for number in range(40):
        write(name := f"clips/{number}.wav", speech[3000 * number :][:16_000])
        rows.append((name, f"{'আমি তুমি ভাত জল'.split()[number % 4]} {number}।", f"s{number // 4}", "ab"[number % 2]))
    with open("recordings.csv", "w", newline="") as file:
        csv.writer(file).writerows(row if has_dialects else row[:3] for row in rows)
    write("talk.wav", speech)
    for seed, name in enumerate(["news.txt", "more-news.txt"]):
        Path(name).write_text("\n".join(sentences(50, seed)))
    small, bert = make_checkpoint("ctc", tmp_path / "start"), make_bert(tmp_path / "bert")
    served = []
    monkeypatch.setattr("harken.server.running.Server.run", lambda self, sockets: served.append(self))
    commands = [
        shlex.split(line.replace("whisper-small", str(small))) for line in re.findall("^harken (.*)", guide, re.M)
    ]
    assert len(commands) > 10 if has_dialects else len(commands) == 6  # Steps 1 to 4.
    outputs = {}
    for command in commands:
        command += ["--set=steps=2", "--set=validations=1"] * (command[0] == "train") + ["--port=0"] * (
            "serve" in command
        )
        status, output, messages = cli(*command, *["--init", bert] * ("punctuation" in command))
        assert status == 0, (command, messages)
        outputs[" ".join(command[:4])] = output
    set_sizes = {name: len(Path(f"data/{name}.jsonl").read_text().splitlines()) for name in ("train", "dev", "test")}
    assert min(set_sizes.values()) > 0
    assert read_result("mine")["steps"] == 2
    results = [json.loads(line) for line in Path("result.jsonl").read_text().splitlines()]
    assert len(results) == set_sizes["test"]
    assert all("pred_text" in result for result in results)
    error_rate = f"{harken.score_files('result.jsonl').error_rate:.2f}"
    assert error_rate in outputs["score result.jsonl --report result.html"]
    assert error_rate in Path("result.html").read_text()
    if not has_dialects:
        return
    assert "-->" in outputs["transcribe talk.wav -m mine"]
    assert outputs["transcribe talk.wav -m mine"].strip()[-1] in "।?"
    assert json.loads(outputs["transcribe talk.wav -m dialects"])["duration"] == pytest.approx(
        len(speech) / 16000, 0.01
    )
    assert json.loads(Path("dialects/config.json").read_text())["dialects"] == ["a", "b"]
    assert Path("mine-hf/model.safetensors").exists()
    assert len(served) == 1
