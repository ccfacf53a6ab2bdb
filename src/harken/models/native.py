"""harken's own model folders: config.json, model.safetensors and tokenizer.json."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from safetensors.torch import save
from torch import Tensor, nn

from harken.files import replacing, write_lines
from harken.models import conformer, hub, stored, validation
from harken.models.features import Filterbank, LogMel
from harken.models.heads import FrameHead, Head, LstmPredictor, Predictor, StatelessPredictor, TransducerHead
from harken.models.model import Checkpoint, Model, Weights
from harken.models.reworked import reworked_conformer
from harken.models.tdnn_lstm import TdnnLstm
from harken.models.transformer import AttentionHead, TransformerConfig
from harken.options import choices
from harken.text.tokenizer import read_sentence_pieces

FORMAT_VERSION = 3  # Earlier ones lack settings that have defaults.
BLANK = 0
DECODER_CONTEXT = 448


@dataclass(frozen=True)
class EncoderConfig:
    kind: Literal["conformer", "reworked", "fastconformer", "tdnn-lstm"] = "conformer"
    features: Literal["kaldi", "kaldi-centred", "nemo"] = "kaldi"
    bands: int = 80
    width: int = 512
    layers: int = 12
    heads: int = 8
    feed_forward: int = 2048
    taps: int = 31
    channels: int = 512
    context: int = 0
    chunk: int = 0
    global_token: bool = False

    @property
    def subsampling(self) -> int:
        return {"fastconformer": 8, "tdnn-lstm": 3}.get(self.kind, 4)

    def frames(self, samples: int) -> int:
        """The fewest that the encoder makes of so many samples."""
        features = samples // Filterbank.HOP
        return (features - 3) // 4 if self.subsampling == 4 else -(-features // self.subsampling)


@dataclass(frozen=True)
class HeadConfig:
    kind: Literal["ctc", "stateless", "lstm"] = "ctc"
    joiner_width: int = 512
    activation: Literal["tanh", "relu"] = "tanh"
    embedding: int = 512
    lstm_layers: int = 2
    durations: tuple[int, ...] = ()
    max_symbols: int = 5
    decoder_layers: int = 0


@dataclass(frozen=True)
class ModelConfig:
    encoder: EncoderConfig
    head: HeadConfig
    vocabulary: int


def build(config: ModelConfig) -> Model:
    settings = config.encoder
    centred, bands = settings.features == "kaldi-centred", settings.bands
    front_end = LogMel(bands, 512, 400, 160, 0.97) if settings.features == "nemo" else Filterbank(bands, centred)
    model = Model(front_end, _encoder(settings), build_head(config), Filterbank.HOP * settings.subsampling)
    if layers := config.head.decoder_layers:  # It starts and ends with the blank, which it otherwise never sees.
        sizes = TransformerConfig(settings.width, layers, settings.heads, settings.feed_forward)
        model.decoder = AttentionHead(sizes, config.vocabulary, DECODER_CONTEXT, [])
    return model


def _encoder(config: EncoderConfig) -> nn.Module:
    if config.kind == "tdnn-lstm":
        return TdnnLstm(config.bands, config.width, config.layers)
    shape = config.bands, config.width, config.layers, config.heads, config.feed_forward, config.taps
    sight = dict(context=config.context, chunk=config.chunk, global_token=config.global_token)
    sizes = conformer.ConformerConfig(*shape, config.subsampling, config.channels, **sight)  # type: ignore[arg-type]
    kinds = {
        "conformer": conformer.conformer,
        "fastconformer": conformer.fast_conformer,
        "reworked": reworked_conformer,
    }
    return kinds[config.kind](sizes)


def build_head(config: ModelConfig) -> Head:
    head, width = config.head, config.encoder.width
    if head.kind == "ctc":
        return FrameHead(width, config.vocabulary, BLANK)
    predictor: Predictor
    if head.kind == "lstm":
        predictor = LstmPredictor(config.vocabulary, head.joiner_width, head.lstm_layers, head.embedding)
    else:
        predictor = StatelessPredictor(config.vocabulary, head.joiner_width, head.embedding)
    return TransducerHead(width, predictor, BLANK, head.durations, head.max_symbols, head.activation)


def write(folder: Path, config: ModelConfig, weights: dict[str, Tensor], tokenizer_json: str) -> None:
    with replacing(folder / "model.safetensors") as file:
        file.write(save({name: tensor.contiguous() for name, tensor in weights.items()}))
    write_lines(folder / "tokenizer.json", [tokenizer_json])
    settings = {"model_type": "harken", "format_version": FORMAT_VERSION, **asdict(config)}
    write_lines(folder / "config.json", [json.dumps(settings, indent=2)])


def read_config(settings: dict[str, Any]) -> ModelConfig:
    for section, config_class in (("encoder", EncoderConfig), ("head", HeadConfig)):
        types = {field.name: field.type for field in fields(config_class)}
        validation.check_keys(section, settings[section], types)
        supported_values = {key: choices(annotation) for key, annotation in types.items() if choices(annotation)}
        validation.check_values(section, settings[section], supported_values)
    head = HeadConfig(**settings["head"] | {"durations": tuple(settings["head"]["durations"])})
    return ModelConfig(EncoderConfig(**settings["encoder"]), head, settings["vocabulary"])


def read(name: str, settings: dict[str, Any]) -> Checkpoint:
    validation.check_format_version(settings["format_version"], FORMAT_VERSION)
    validation.check_keys("config.json", settings, ("model_type", "format_version", "encoder", "head", "vocabulary"))
    build_model = partial(build, read_config(settings))
    folder = hub.fetch(name, ["tokenizer.json", "model.safetensors"])
    files = [folder / "model.safetensors", folder / "config.json"]
    return Checkpoint(build_model, partial(_read_weights, files[0], build_model), files, read_sentence_pieces(folder))


def _read_weights(path: Path, build_model: Callable[[], Model]) -> Weights:
    def read_all(tensors: stored.Stored) -> Weights:
        return ((name, read_tensor()) for name, read_tensor in tensors.items())

    with stored.opened([path]) as tensors:
        yield from validation.convert_tensors(tensors, read_all, build_model)
