"""What a run leaves for people: TensorBoard logs, a picture of its curves and a model card."""

import logging
from collections.abc import Iterator
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from harken import __version__
from harken.errors import OutputError
from harken.files import replacing, write_lines
from harken.output_policy import OutputGuard
from harken.text.display import format_count
from harken.training.event_log import EventLog
from harken.training.formatting import format_parameter_count
from harken.training.recipe import Recipe
from harken.training.state import State, Validation


@dataclass(frozen=True)
class Trained:
    """The model in `folder` is the mean of the weights at `averaged_steps`, and has this `error_rate` on dev."""

    folder: str
    error_rate: float
    unit: str
    averaged_steps: list[int]
    steps: int
    epochs: float
    minutes: float
    speed: float
    """Seconds of audio for each second of the run."""
    parameters: int
    start_error_rate: float | None = None
    """That of the model that it went on from."""
    notes: tuple[str, ...] = ()
    """Limitations of the model and of its dev score, as in its card."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Return the result that `values` stores. Keys that are not fields are ignored."""
        field_values = {field.name: values[field.name] for field in fields(cls) if field.name in values}
        field_values["notes"] = tuple(values.get("notes", ()))
        return cls(**field_values)

    @property
    def improved(self) -> bool:
        """False if the model in `folder` is the starting model, because nothing beat it on dev."""
        return self.averaged_steps != [0]

    def lines(self, start: str | None = None) -> Iterator[str]:
        if self.start_error_rate is not None:
            yield f"{start or 'the starting model'}: dev {_verdict(self.unit, self.start_error_rate)}"
        speed = f" ({self.speed:.0f} s of audio a second)" * bool(self.speed)
        yield f"{self.folder}: dev {_verdict(self.unit, self.error_rate)} after {self.describe_duration()}{speed}"

    def describe_duration(self) -> str:
        return f"{format_count(self.steps, 'step')}, {self.epochs:.1f} epochs and {self.minutes:.1f} minutes"


RESULT_KEYS = tuple(field.name for field in fields(Trained) if field.default is MISSING)


def _verdict(unit: str, error_rate: float) -> str:
    return f"F1 {100 - error_rate:.2f}" if unit == "mark" else f"{unit} error rate {error_rate:.2f}%"


class Records:
    def __init__(self, folder: Path, first_step: int, unit: str) -> None:
        self._folder, self._unit = folder, unit
        self._writer = EventLog(folder / "tensorboard", first_step)

    def step(self, step: int, loss: list[float], rate: float) -> None:
        if step % 10 == 1 and loss:
            self._writer.add_scalar("train/loss", loss[0], step)
            self._writer.add_scalar("train/rate", rate, step)

    def validation(self, result: Validation) -> None:
        self._writer.add_scalar(f"dev/{self._unit}_error_rate", result.error_rate, result.step)
        figures = "step {}, epoch {:.1f}: loss {:.3f}, rate {:.1e},".format(*result) if result.step else "at the start:"
        logging.getLogger("harken").info("%s dev %s", figures, _verdict(self._unit, result.error_rate))

    def close(self) -> None:
        self._writer.close()

    def finish(self, result: Trained, state: State, recipe: Recipe, material: str, *, overwrite: bool) -> None:
        """Write the curves and the model card. A card that the user has edited is kept, unless `overwrite`."""
        self._draw(state.history)
        card = list(_format_card(result, recipe, material))
        path = self._folder / "README.md"
        try:
            OutputGuard(overwrite=overwrite).write_lines(path, card)
        except OutputError:
            new_path = path.with_name("README.new.md")
            write_lines(new_path, card)
            logging.getLogger("harken").warning("%s: may be edited, so it is kept; the new card is %s", path, new_path)

    def _draw(self, history: list[Validation]) -> None:
        from matplotlib.figure import Figure

        steps, _, *curves = zip(*history, strict=True)
        figure = Figure((11, 3.2), layout="constrained")
        titles = "Loss", "Learning rate", f"Dev {self._unit} error rate, %"
        for axes, title, values in zip(figure.subplots(1, 3), titles, curves, strict=True):
            axes.plot(steps, values, ".-")
            axes.set(title=title, xlabel="Step", ylim=(0, None))
        with replacing(self._folder / "curves.png") as file:
            figure.savefig(file, format="png", dpi=100)


def _format_card(result: Trained, recipe: Recipe, material: str) -> Iterator[str]:
    tag, usage = "automatic-speech-recognition", "transcribe recording.wav"
    if recipe.objective.criterion == "punctuation":
        tag, usage = "token-classification", "punctuate text.txt"
        title, sections = "A punctuation model", "optimizer run punctuation"
    elif recipe.objective.criterion == "finetune":
        title, sections = "A fine-tuned speech recogniser", "units objective optimizer data run finetune"
    else:
        title, sections = (
            f"A {recipe.encoder.kind} speech recogniser",
            "encoder head units objective optimizer data run",
        )
    yield f"---\nlibrary_name: harken\npipeline_tag: {tag}\n---\n"
    yield f"# {title if result.improved else 'The starting model, unchanged'}\n"
    yield f"{format_parameter_count(result.parameters)}, {material}.\n"
    run_description = f"harken {__version__} for {result.describe_duration()}"
    score = _verdict(result.unit, result.error_rate)
    if result.improved:
        snapshot_count = len(result.averaged_steps)
        weights = f"the mean of {snapshot_count} snapshots" if snapshot_count > 1 else "its best snapshot"
        yield f"Trained with {run_description}. On the dev set it has the {score}."
        yield f"It is {weights}, chosen on that same set, so expect more errors elsewhere.\n"
    else:
        yield f"Training with {run_description} did not beat its {score} on the dev set.\n"
    yield f"```sh\nharken {usage} -m THIS_FOLDER\n```\n\n![Training curves](curves.png)\n"
    if result.notes:
        yield "## Limitations\n"
        yield from (f"- {note[0].upper()}{note[1:]}." for note in result.notes)
        yield ""
    yield "## Settings\n\n| Section | Values |\n|---|---|"
    for section in sections.split():
        values = asdict(getattr(recipe, section))
        values.pop("init", None)
        values.pop("noise", None)  # Local paths, and cards get published.
        yield f"| {section} | {', '.join(f'`{key}={value}`' for key, value in values.items())} |"
