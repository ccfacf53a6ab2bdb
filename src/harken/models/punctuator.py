"""A tagger that puts a mark, or none, after each word. transformers runs its network."""

import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harken.errors import ModelError, needs_extra
from harken.files import stage_file
from harken.kernels.floats import FastLinears
from harken.models import hub, stored, validation
from harken.text.marks import QUESTIONS, STOPS, core
from harken.text.segment import printed_words

FORMAT_VERSION = 1
WINDOW, _MARGIN = 128, 20  # Tokens. A word is judged where it has the margin's context on each side.
_EAGERNESS = 0.5  # F1 is best where a mark is put at odds of about 0.38, not only at even ones.
_BATCH, _MOST_PIECES = 16, 8
_TOKENIZER_FILES = ["tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model"]


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    with needs_extra("punctuation", "punctuation"):
        import transformers

    logs = transformers.logging
    level, has_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    finally:
        logs.set_verbosity(level)
        if has_bars:
            logs.enable_progress_bar()


def _check_loaded_tensors(report: dict[str, Any], prefix: str) -> None:
    """Reject a tensor under `prefix` that transformers dropped or initialized at random.

    A pretrained encoder's own heads and pooler are not needed, and its classifier is new.
    """
    problems = {
        "unexpected_keys": "it has the tensor {}, which belongs to no supported layer",
        "missing_keys": "the weights lack {}",
    }
    for key, message in problems.items():
        for name in sorted(report[key]):
            if name.startswith(prefix) and not (prefix and name.startswith(f"{prefix}pooler.")):
                raise ValueError(message.format(name))


class Punctuator:
    """A trained model or, given `marks`, an untrained one on the encoder that is named."""

    def __init__(self, name: str, marks: Sequence[str] = (), device: str = "cpu") -> None:
        folder = hub.fetch(name, ["config.json"])
        try:
            version = stored.settings(folder, "config.json").get("punctuation_format_version", 0)
            if not marks and not version:
                raise ValueError("it is no punctuation model; harken train punctuation makes one")
            validation.check_format_version(version, FORMAT_VERSION)
            self.folder = hub.fetch(name, [stored.WEIGHTS], _TOKENIZER_FILES)
            self.files = stored.weight_files(name, self.folder)
            labels = dict(enumerate(["", *marks]))
            new: dict[str, Any] = (
                dict(id2label=labels, label2id={mark: at for at, mark in labels.items()}) if marks else {}
            )
            new |= {"attn_implementation": "eager"}  # In bf16 on the CPU, the default is far slower.
            with _quiet_transformers() as transformers:
                options = dict(trust_remote_code=False, local_files_only=True)
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, **options)
                new |= {"dtype": torch.float32, "ignore_mismatched_sizes": bool(marks), "output_loading_info": True}
                network, report = transformers.AutoModelForTokenClassification.from_pretrained(
                    self.folder, **options | new
                )
            _check_loaded_tensors(report, f"{network.base_model_prefix}." if marks else "")
            self.network = network.to(device)
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(f"{name}: cannot load the model: {str(error).splitlines()[0]}") from error
        self.network.config.punctuation_format_version, self._lock = FORMAT_VERSION, threading.Lock()
        self.marks = [mark for _, mark in sorted(self.network.config.id2label.items())]

    def save(self, folder: Any, changed: dict[str, Tensor]) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        # transformers neither syncs its files nor gives the weights the umask's mode.
        with _quiet_transformers(), tempfile.TemporaryDirectory(prefix=".harken-", dir=folder) as staging_directory:
            for key in ("name_or_path", "vocab_file", "merges_file", "tokenizer_file", "special_tokens_map_file"):
                self.tokenizer.init_kwargs.pop(key, None)  # These are local paths.
            self.tokenizer.save_pretrained(staging_directory)
            self.network.save_pretrained(staging_directory, state_dict=self.network.state_dict() | changed)
            for path in sorted(Path(staging_directory).iterdir(), reverse=True):  # config.json is the last.
                with stage_file(Path(folder, path.name)) as temporary_path:
                    shutil.move(path, temporary_path)

    def encode(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of bare words, and the place of each word's last. Case is dropped: recognisers may lack it."""
        kinds = list(dict.fromkeys(words))
        with self._lock:
            found = self.tokenizer([f" {w[-80:].lower()}" for w in kinds] or [""], add_special_tokens=False).input_ids
        known = {w: ids[-_MOST_PIECES:] or [self.tokenizer.unk_token_id] for w, ids in zip(kinds, found, strict=False)}
        tokens = np.fromiter((token for word in words for token in known[word]), np.int64)
        return tokens, np.cumsum([len(known[word]) for word in words], dtype=np.int64) - 1

    def logits(self, windows: Sequence[np.ndarray]) -> Tensor:
        """(windows, longest, marks)."""
        t, longest = self.tokenizer, max(map(len, windows))
        rows = [[t.cls_token_id, *w.tolist(), t.sep_token_id, *[t.pad_token_id] * (longest - len(w))] for w in windows]
        present = torch.arange(longest + 2) < torch.tensor([len(window) + 2 for window in windows])[:, None]
        with FastLinears():
            device = self.network.device
            logits: Tensor = self.network(torch.tensor(rows).to(device), present.to(device)).logits
        return logits[:, 1:-1].float()

    @torch.inference_mode()
    def tag(self, texts: Sequence[Sequence[str]]) -> list[list[str]]:
        """The mark after each bare word of each text, of any length. A text ends with the end of a sentence."""
        encoded, step = list(map(self.encode, texts)), WINDOW - 2 * _MARGIN
        scores = [np.zeros((len(tokens), len(self.marks)), np.float32) for tokens, _ in encoded]
        windows = [
            (tokens[max(0, at - _MARGIN) : at + step + _MARGIN], min(at, _MARGIN), own[at : at + step])
            for (tokens, _), own in zip(encoded, scores, strict=True)
            for at in range(0, len(tokens), step)
        ]
        windows.sort(key=lambda window: len(window[0]))
        for batch in (windows[at : at + _BATCH] for at in range(0, len(windows), _BATCH)):
            for (_, skipped, own), logits in zip(batch, self.logits([w[0] for w in batch]).cpu().numpy(), strict=True):
                own[:] = logits[skipped : skipped + len(own)]
        for own in scores:
            own[:, 1:] += _EAGERNESS
            own[-1:] += [1e3 * (mark in tuple(STOPS + QUESTIONS)) for mark in self.marks]
        return [[self.marks[i] for i in own[ends].argmax(1)] for own, (_, ends) in zip(scores, encoded, strict=True)]

    def additions(self, texts: Sequence[Sequence[str]]) -> list[list[str]]:
        """What to put after each word as it is printed: nothing where there is punctuation already."""
        spans = [[(at, *core(word)) for at, word in enumerate(words) if core(word)[1]] for words in texts]
        bare = [[words[at][first:last] for at, first, last in own] for words, own in zip(texts, spans, strict=True)]
        added = [[""] * len(words) for words in texts]
        for words, own, marks, out in zip(texts, spans, self.tag(bare), added, strict=True):
            for (at, _, last), mark in zip(own, marks, strict=True):
                following = words[at + 1] if at + 1 < len(words) else "x"
                out[at] = mark if last == len(words[at]) and core(following)[1] else ""
        return added

    def punctuate(self, lines: Sequence[str]) -> list[str]:
        """Each line with marks put in, and nothing else changed."""
        ends = [[end for _, end, _ in printed_words(line)] for line in lines]
        parts = [
            [line[a:b] for a, b in zip([0, *e], [*e, None], strict=True)] for line, e in zip(lines, ends, strict=True)
        ]
        added = self.additions([[part.lstrip() for part in own[:-1]] for own in parts])
        return [
            "".join(map(str.__add__, own, [*marks, ""], strict=True)) for own, marks in zip(parts, added, strict=True)
        ]
