"""Recipes: everything about a run but its data."""

from dataclasses import dataclass
from typing import Literal

from harken.models.native import EncoderConfig, HeadConfig

Criterion = Literal["likelihood", "mmi", "smbr", "finetune", "dialect-id", "dialect-experts", "punctuation"]


@dataclass(frozen=True)
class Units:
    kind: Literal["unigram", "bpe", "characters"] = "unigram"
    size: int = 500
    normalize: bool = True


@dataclass(frozen=True)
class Objective:
    """Lengths of time are shares of the run, here and in `Optimizer`."""

    criterion: Criterion = "likelihood"
    acoustic_scale: float = 1.0
    boost: float = 0.0
    denominator_order: int = 3
    denominator_scale: float = 1.0
    prune_range: int = 0
    simple_weight: float = 0.5
    lm_scale: float = 0.25
    am_scale: float = 0.0
    model_warmup: float = 0.0125
    modified_probability: float = 0.0
    sigma: float = 0.0
    plain_probability: float = 0.0
    ctc_weight: float = 0.0
    attention_weight: float = 0.0
    diagonal_weight: float = 0.0
    label_smoothing: float = 0.1
    dropout: float = 0.1


@dataclass(frozen=True)
class Optimizer:
    kind: Literal["adamw", "eve", "muon"] = "adamw"
    rate: float = 1e-3
    weight_decay: float = 1e-3
    clip: float = 5.0
    schedule: Literal["noam", "eden", "cosine", "linear", "step", "constant"] = "cosine"
    warmup: float = 0.1
    warmup_steps: int = 0
    floor: float = 0.0
    eden_knees: tuple[float, ...] = (0.02, 0.2)
    drop_epochs: tuple[int, ...] = ()
    drop_factor: float = 10.0


@dataclass(frozen=True)
class Data:
    batch_seconds: float = 300.0
    batch_clips: int = 0
    longest: float = 30.0
    weights: tuple[float, ...] = ()
    separate_heads: bool = False
    speeds: tuple[float, ...] = (0.9, 1.0, 1.1)
    join_probability: float = 0.0
    tempos: tuple[float, ...] = (0.8, 1.1)
    tempo_probability: float = 0.0
    semitones: tuple[float, ...] = (-1.0, 1.0)
    pitch_probability: float = 0.0
    alias_rate: int = 8000
    alias_probability: float = 0.0
    noise: str = ""
    noise_probability: float = 0.5
    noise_snr: tuple[float, ...] = (10.0, 20.0)
    stretch: float = 0.0
    band_warp: float = 0.0
    colour: float = 0.0
    time_warp: int = 80
    band_masks: int = 2
    band_mask_width: int = 27
    time_masks: int = 10
    time_mask_width: int = 100
    time_mask_share: float = 0.15

    @property
    def paces(self) -> list[float]:
        """The extremes of how much faster a clip may get."""
        tempos = (1, *self.tempos) if self.tempo_probability else (1,)
        return [pick(self.speeds, default=1) * pick(tempos) for pick in (min, max)]


@dataclass(frozen=True)
class Run:
    epochs: int = 30
    steps: int = 0
    accumulate: int = 1
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    validations: int = 30
    validate_steps: int = 0
    patience: int = 0
    average: int = 12
    seed: int = 0


@dataclass(frozen=True)
class Finetune:
    init: str = ""
    language: str = ""
    segment: bool = False
    frozen_layers: float = 0.0
    lora_rank: int = 0
    layer_drop: float = 0.0
    mask_share: float = 0.0
    checkpointing: bool = False
    adapter: bool = False
    head_steps: int = 500
    new_script_factor: float = 1.0


@dataclass(frozen=True)
class DialectSettings:
    confidence: float = 0.6
    expert_rank: int = 8
    expert_rate: float = 3e-4
    expert_share: float = 0.5
    expert_steps: tuple[int, ...] = ()


@dataclass(frozen=True)
class PunctuationSettings:
    marks: str = ""
    batch_windows: int = 8


@dataclass(frozen=True)
class Recipe:
    encoder: EncoderConfig
    head: HeadConfig
    units: Units
    objective: Objective
    optimizer: Optimizer
    data: Data
    run: Run
    finetune: Finetune
    dialects: DialectSettings
    punctuation: PunctuationSettings
