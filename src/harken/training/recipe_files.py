"""Reading a recipe from TOML and `--set`, and checking it."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from harken.errors import InputError, UsageError
from harken.files import read_lines
from harken.options import Size, choices
from harken.training.recipe import Recipe

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
FAMILIES = ("wav2vec2", "whisper", "parakeet")
_SECTIONS = get_type_hints(Recipe)
_TYPES = {f"{name}.{f.name}": f.type for name, section in _SECTIONS.items() for f in fields(section)}
_POSITIVE = """bands width heads feed_forward taps channels joiner_width embedding lstm_layers max_symbols size
    rate drop_factor batch_seconds longest speeds epochs accumulate validations average eden_knees tempos alias_rate
    new_script_factor expert_rate expert_steps batch_windows""".split()
_SHARES = tuple(
    """probability _weight _scale warmup smoothing dropout floor share stretch band_warp frozen_layers layer_drop
    confidence""".split()
)


def read_recipe(name: str, size: Size, changes: Sequence[str] = (), *families: str) -> Recipe:
    """A built-in recipe or a TOML file, at one of its sizes, with `changes` such as `optimizer.rate=1e-3`."""
    values = _read(name, (size, *families), Path())
    for change in changes:
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise UsageError(f"--set {change}: write it as KEY=VALUE")
        values |= _checked("--set", key, text, typed=True)
    recipe = from_settings(values)
    if cause := _contradiction(recipe):
        raise UsageError(f"{name}: {cause}")
    return recipe


def as_settings(recipe: Recipe) -> dict[str, Any]:
    return {f"{name}.{key}": value for name, section in asdict(recipe).items() for key, value in section.items()}


def from_settings(values: Mapping[str, Any]) -> Recipe:
    """What is missing has its default, and what is no setting is passed over."""
    sections: dict[str, dict[str, Any]] = {name: {} for name in _SECTIONS}
    for key in values.keys() & _TYPES.keys():
        name, _, short = key.partition(".")
        sections[name][short] = tuple(values[key]) if isinstance(values[key], list) else values[key]
    return Recipe(**{name: _SECTIONS[name](**given) for name, given in sections.items()})


def _read(name: str, variants: Sequence[str], folder: Path, depth: int = 0) -> dict[str, Any]:
    path = BUILT_IN.get(name, folder / name)
    if not path.is_file() or depth > 10:
        raise UsageError(f"{name}: is no recipe; give a TOML file or one of {', '.join(BUILT_IN)}")
    try:
        table = tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    values = _read(str(table.pop("extends")), variants, path.parent, depth + 1) if "extends" in table else {}
    own = {each: table.pop(each, {}) for each in (*choices(Size), *FAMILIES, "narrow-whisper")}
    for section, entries in (*table.items(), *(item for each in variants for item in own.get(each, {}).items())):
        named = {f"{section}.{k}": v for k, v in entries.items()} if isinstance(entries, dict) else {section: entries}
        for key, value in named.items():
            values |= _checked(str(path), key, value)
    return values


def _checked(source: str, key: str, value: Any, typed: bool = False) -> dict[str, Any]:
    """The setting under its full name. If `typed`, the value is still text."""
    short = key.lower().replace("-", "_")
    found = [name for name in _TYPES if short in (name, name.partition(".")[2])]
    if len(found) != 1:
        near = found or difflib.get_close_matches(short, _TYPES, cutoff=0.5)
        raise UsageError(f"{source}: {key} names no single setting" + f"; try {' or '.join(near)}" * bool(near))
    declared: Any = _TYPES[key := found[0]]
    many = get_origin(declared) is tuple
    kind = get_args(declared)[0] if many else str if choices(declared) else declared
    if typed and kind is not str:
        try:
            value = tomllib.loads(f"x = [{value.lower().strip('[]')}]")["x"]
        except tomllib.TOMLDecodeError:
            value = [value]
    items = value if isinstance(value, list) else [value]
    if not (many or len(items) == 1) or not all(
        type(item) is kind or (kind, type(item)) == (float, int) for item in items
    ):
        raise UsageError(f"{source}: {key} takes {'a list of ' * many}{kind.__name__}, not {value!r}")
    if choices(declared) and value not in choices(declared):
        raise UsageError(f"{source}: {key} must be one of {', '.join(choices(declared))}, not {value!r}")
    for item in items if kind in (int, float) and key not in ("data.noise_snr", "data.semitones") else ():
        positive, most = key.partition(".")[2] in _POSITIVE, 1 if key.endswith(_SHARES) else 1e12
        if not 0 <= item <= most or (positive and not item):
            raise UsageError(f"{source}: {key} must be {'from 0 to 1' if most == 1 else 'positive'}, not {item}")
    return {key: tuple(map(kind, items)) if many else kind(items[0])}


def _contradiction(recipe: Recipe) -> str | None:
    encoder, head, objective = recipe.encoder, recipe.head, recipe.objective
    ranges = recipe.data.noise_snr, recipe.data.tempos, recipe.data.semitones
    faults = {
        "encoder.width must be an even multiple of encoder.heads, and encoder.taps odd": encoder.kind != "tdnn-lstm"
        and (encoder.width % (2 * encoder.heads) or not encoder.taps % 2),
        "encoder.channels and encoder.bands must be at least 16": min(encoder.channels, encoder.bands) < 16,
        "objective.prune_range must be 0 or at least 2, and 0 with head.durations": objective.prune_range == 1
        or (objective.prune_range and head.durations),
        "an objective.modified_probability of 1 needs a head.max_symbols of 1": objective.modified_probability == 1
        and head.max_symbols > 1,
        "a run from --init takes neither eve nor separate heads": objective.criterion != "likelihood"
        and (recipe.optimizer.kind == "eve" or recipe.data.separate_heads),
        "objective.denominator_order must be at least 2": objective.denominator_order < 2,
        "head.durations must include 1": head.durations and 1 not in head.durations,
        "objective.attention_weight and head.decoder_layers go together": bool(objective.attention_weight)
        != bool(head.decoder_layers),
        "optimizer.eden_knees, dialects.expert_steps and data's noise_snr, tempos and semitones take two numbers": any(
            len(pair) != 2 for pair in (*ranges, recipe.optimizer.eden_knees, recipe.dialects.expert_steps or (0, 0))
        ),
        "encoder.chunk needs a fastconformer, features=kaldi, no global token, and a multiple as context": encoder.chunk
        and (
            (encoder.kind, encoder.features, encoder.global_token) != ("fastconformer", "kaldi", False)
            or not encoder.context
            or encoder.context % encoder.chunk
        ),
        "encoder.global_token needs an encoder.context, and a conformer or fastconformer": encoder.global_token
        and not (encoder.context and encoder.kind.endswith("conformer")),
        "finetune.adapter needs a finetune.lora_rank": recipe.finetune.adapter and not recipe.finetune.lora_rank,
    }
    return next((cause for cause, holds in faults.items() if holds), None)
