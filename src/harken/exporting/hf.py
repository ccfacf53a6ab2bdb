"""The Hugging Face layout, as transformers reads it."""

import logging
from pathlib import Path
from typing import Any

import tokenizers
import torch
from safetensors.torch import save_file

from harken.errors import UsageError, needs_extra
from harken.models import adapters, copying, export, parakeet, stored
from harken.models.adapter_base import resolve_base_name
from harken.models.conformer import SeparableSubsampling
from harken.models.features import LogMel
from harken.models.heads import FrameHead, LstmPredictor
from harken.models.loading import blaming, composite, open_checkpoint
from harken.models.model import Checkpoint, Model


def write(name: str, folder: Path, prefer_ctc: bool) -> None:
    if config := composite(name):
        base_name = resolve_base_name(name, config)
        base = export.complete_checkpoint(base_name)
        with blaming(name):
            tensors = export.with_changes(base, adapters.read(Path(name), base))
        copying.copy_settings(base_name, base.files[-1].parent, folder)
        export.write(folder, folder, tensors, {})
    elif (checkpoint := export.complete_checkpoint(name, prefer_ctc)).rearrange:
        copying.copy_network(name, folder)
    else:
        _as_parakeet(name, checkpoint, folder)
    if stored.settings(folder, "config.json").get("attention_context"):
        logging.getLogger("harken").warning("%s: transformers lacks local attention, so long clips may differ", name)


def _as_parakeet(name: str, checkpoint: Checkpoint, folder: Path) -> None:
    """A .nemo file, or a FastConformer of harken's own."""
    with torch.device("meta"):
        model = checkpoint.build()
    if lack := _what_transformers_lacks(model):
        raise UsageError(f"{name}: transformers has no model with {lack}")
    with needs_extra("export", "this export"):
        import transformers

    with blaming(name):
        weights = dict(checkpoint.weights())
    head: Any = model.head
    front_end: Any = model.front_end
    kind = "CTC" if isinstance(head, FrameHead) else "TDT" if head.durations else "RNNT"
    network, settings = getattr(transformers, f"ParakeetFor{kind}"), parakeet.settings(model)
    config = network.config_class(architectures=[network.__name__], **settings)
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = network(config).state_dict()
    save_file({n: torch.zeros(x.shape, dtype=x.dtype) for n, x in shapes.items()}, folder / "model.safetensors")
    sizes = dict(n_fft=front_end.fft_size, win_length=len(front_end.window), hop_length=front_end.hop)
    bands, ids = (
        front_end.filters.shape[1],
        range(head.vocabulary, head.vocabulary + len(settings.get("durations", ()))),
    )
    extractor = transformers.ParakeetFeatureExtractor(bands, preemphasis=front_end.preemphasis, **sizes)
    words = transformers.ParakeetTokenizer(tokenizer_object=_tokenizer(checkpoint, head), pad_token="<blank>")
    transformers.ParakeetProcessor(extractor, words).save_pretrained(folder)
    starts = dict(decoder_start_token_id=head.blank, suppress_tokens=list(ids) or None) if kind != "CTC" else {}
    transformers.GenerationConfig(pad_token_id=head.blank, **starts).save_pretrained(folder)
    empty = open_checkpoint(str(folder))
    export.write(folder, folder, export.with_changes(empty, weights), {})


def _what_transformers_lacks(model: Model) -> str | None:
    encoder: Any = model.encoder
    predictor: Any = getattr(model.head, "predictor", None)
    if not isinstance(getattr(encoder, "subsampling", None), SeparableSubsampling):
        return "this encoder; of harken's own, only FastConformers can be exported"
    if not isinstance(model.front_end, LogMel) or encoder.blocks[0].attention.context:
        return "these features or local attention; export --to onnx, or train with --set features=nemo --set context=0"
    if predictor and not (
        isinstance(predictor, LstmPredictor)
        and predictor.embedding.shape[1] == predictor.width
        and model.head.joiner.activation == "relu"  # type: ignore[union-attr]
    ):
        return "this head; it takes an LSTM predictor whose embedding is as wide as its ReLU joiner"
    return None


def _tokenizer(checkpoint: Checkpoint, head: Any) -> tokenizers.Tokenizer:
    """A .nemo file's pieces come in the order of their merges, from which those follow."""
    if (own := checkpoint.files[0].with_name("tokenizer.json")).exists() and len(checkpoint.files) > 1:
        tokenizer = tokenizers.Tokenizer.from_file(str(own))
    else:
        pieces = {piece: token for token, piece in checkpoint.tokenizer.pieces.items()} | {"<blank>": head.blank}
        merges = [(p[:at], p[at:]) for p in pieces for at in range(1, len(p)) if p[:at] in pieces and p[at:] in pieces]
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(pieces, merges, unk_token=next(iter(pieces))))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens([piece for piece in ("<unk>", "<blank>") if tokenizer.token_to_id(piece) is not None])
    return tokenizer
