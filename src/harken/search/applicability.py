"""Rejects the search options that the chosen search would not apply."""

from harken.errors import UsageError
from harken.options import SearchOptions

RESCORING = ("nbest-rescoring", "whole-lattice-rescoring", "attention-decoder")
LATTICE = ("1best", "fast-beam", "nbest", *RESCORING)
MAX_ATTENTION_BEAM_SIZE = 64
_SAMPLING = ("nbest", "nbest-rescoring", "attention-decoder")


def check_options_apply(given: SearchOptions, resolved: SearchOptions, model_name: str, kind: str) -> None:
    """Raise UsageError for an option in `given` that has no effect in the search `resolved` of a model of `kind`."""
    search = resolved.search
    has_lattice = search in LATTICE
    samples_paths = search in _SAMPLING or (has_lattice and bool(resolved.nbest))
    has_lm = bool(resolved.lm or resolved.rescore_lm)
    sampling_scope = f"it is for the searches {', '.join(_SAMPLING)}"
    # For each option: whether it applies, and where it would.
    scopes = {
        "beam_size": (
            given.beam_size == 1 if search == "greedy" else not has_lattice,
            "it is for beam and modified-beam, and --max-states limits a lattice",
        ),
        "beam": (
            kind != "attention" or has_lm or bool(resolved.hotwords),
            "on Whisper it needs --lm or --hotwords",
        ),
        "lm_scale": (has_lm or not given.lm_scale, "it needs --lm"),
        "word_bonus": (has_lm or not given.word_bonus, "it needs --lm"),
        "hotword_bonus": (resolved.hotwords is not None or not given.hotword_bonus, "it needs --hotwords"),
        "attention_scale": (search == "attention-decoder", "it is for the search attention-decoder"),
        "max_states": (has_lattice, f"it is for the searches {', '.join(LATTICE)}"),
        "max_contexts": (has_lattice and kind == "transducer", "it is for a transducer's lattice, as in fast-beam"),
        "max_symbols": (
            kind == "transducer" and (not has_lattice or given.max_symbols == 1),
            "it is for a transducer's greedy and beam searches",
        ),
        "num_paths": (samples_paths, sampling_scope),
        "nbest_scale": (samples_paths, sampling_scope),
    }
    for name, (applies, scope) in scopes.items():
        if name in given.given and not applies:
            raise UsageError(f"{_format_flag(name)} has no effect in the {search} search of {model_name}; {scope}")
    if kind == "attention":
        for name in ("beam_size", "nbest"):
            if (value := getattr(given, name) or 0) > MAX_ATTENTION_BEAM_SIZE:
                raise UsageError(
                    f"{_format_flag(name)} must be at most {MAX_ATTENTION_BEAM_SIZE} for Whisper, not {value}"
                )


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
