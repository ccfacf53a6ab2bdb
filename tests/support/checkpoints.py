"""Edits that turn a tiny checkpoint into another published layout, or into a faulty one."""

import json

from safetensors.torch import load_file, save_file

from harken.models.loading import load_model, open_checkpoint

THAI_ARPA = "\\data\\\nngram 1=4\n\n\\1-grams:\n-3\t<unk>\n-99\t<s>\n-1\t</s>\n-0.5\tกา\n\n\\end\\\n"
KENLM_BINARY = b"mmap lm http://kheafield.com/code format version 5\n\0\0\0\0\x80?"


def edit_json(path, **changes):
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(settings | changes))


def edit_tensors(path, changes):
    """Add or replace tensors of a safetensors file. None removes one."""
    tensors = {name: tensor.clone() for name, tensor in (load_file(path) | changes).items() if tensor is not None}
    save_file(tensors, path)


def load_network(directory):
    return load_model(open_checkpoint(str(directory)), "fp32", "cpu")


def add_language_model(directory, name, content):
    """Give a wav2vec2 checkpoint the files that Wav2Vec2ProcessorWithLM saves."""
    edit_json(directory / "preprocessor_config.json", processor_class="Wav2Vec2ProcessorWithLM")
    (directory / "language_model").mkdir()
    (directory / "language_model" / name).write_bytes(content)
    edit_json(directory / "language_model/attrs.json", alpha=0.6, beta=1.25, unk_score_offset=-10, score_boundary=True)
    return directory
