"""The models that have short names, and which of them suits a language. None of this needs PyTorch."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harken.errors import UsageError
from harken.languages import CODES
from harken.options import TranscribeOptions


@dataclass(frozen=True)
class Preset:
    repository: str
    languages: tuple[str, ...]
    megabytes: int
    licence: str
    translates: bool = False


_EUROPEAN = tuple("bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk".split())
_WHISPER = tuple(code for code in CODES if code != "yue")
_SIZES = {"tiny": 151, "base": 290, "small": 967, "medium": 3056}
PRESETS = {
    "parakeet": Preset("nvidia/parakeet-tdt-0.6b-v3", _EUROPEAN, 2508, "CC BY 4.0"),
    "parakeet-ctc": Preset("nvidia/parakeet-ctc-0.6b", ("en",), 2436, "CC BY 4.0"),
    **{f"whisper-{s}": Preset(f"openai/whisper-{s}", _WHISPER, mb, "Apache-2.0", True) for s, mb in _SIZES.items()},
    "whisper-large": Preset("openai/whisper-large-v3", CODES, 3087, "Apache-2.0", True),
    "whisper-turbo": Preset("openai/whisper-large-v3-turbo", CODES, 1618, "MIT"),
    "wav2vec2": Preset("facebook/wav2vec2-base-960h", ("en",), 378, "Apache-2.0"),
}
AUTO, FIRST, IDENTIFIER = "auto", "parakeet", "whisper-base"
REST, _TRANSLATOR = "whisper-turbo", "whisper-medium"
SECOND_IDENTIFIER = "whisper-small"
AUTO_MODELS = (FIRST, IDENTIFIER, SECOND_IDENTIFIER, REST)
"""Those that the default may use to transcribe."""
PRIMARY_LANGUAGES = tuple(code for code in _EUROPEAN if code != "el")
"""Those for which the default is Parakeet. Its vocabulary has no final sigma, so it cannot spell Greek."""


def find(model: str) -> Preset | None:
    """By short name or by repository, with or without its owner."""
    names = ((p, (name, p.repository, p.repository.partition("/")[2])) for name, p in PRESETS.items())
    return next((preset for preset, known in names if model in known), None)


def best_for(languages: Collection[str], task: str = "transcribe") -> str:
    """Return the model that suits all of `languages`, or AUTO if that depends on the audio."""
    if task == "translate":
        return _TRANSLATOR
    is_primary = [code in PRIMARY_LANGUAGES for code in languages]
    if is_primary and all(is_primary):
        return FIRST
    return REST if is_primary and not any(is_primary) else AUTO


def get_display_name(model: str) -> str:
    """Return the name of `model` for results: its short name, its hub id, or its directory without the local path."""
    path = Path(model).expanduser()
    if preset := find(model):
        return next(name for name, other_preset in PRESETS.items() if other_preset is preset)
    if not path.exists():
        return model
    path = path.resolve()
    # A part of a dialect model is named together with that model.
    root = next((parent for parent in path.parents[:2] if (parent / "classifier.safetensors").is_file()), path)
    return path.relative_to(root.parent).as_posix()


def check(model: str, options: TranscribeOptions) -> None:
    """Refuse, before anything is downloaded, what a known model cannot do."""
    is_default = model == AUTO
    if is_default:
        model = _TRANSLATOR if options.task == "translate" else REST
    if not (preset := find(model)):
        return
    for code in options.languages:
        if code not in CODES and not is_default:
            raise UsageError(
                f"{model} does not support the language {code!r}, and no built-in model does; "
                "omit -l to run it anyway, or fine-tune it with harken train finetune"
            )
        if code not in CODES:
            raise UsageError(f"no model here knows the language {code!r}; see harken models, or name your own with -m")
        if code not in preset.languages:
            raise UsageError(f"{model} does not know the language {code}; try -m {best_for([code])}")
    if options.task == "translate" and not preset.translates:
        raise UsageError(f"{model} was not trained to translate; try -m {_TRANSLATOR}")
