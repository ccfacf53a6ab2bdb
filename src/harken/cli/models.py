"""List the models that have short names."""

import argparse
from dataclasses import asdict

from harken.cli.arguments import add_report_options
from harken.cli.terminal import print_json
from harken.models.presets import PRESETS, best_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_report_options(parser, page=False)


def main(json: bool) -> int:
    if json:
        print_json({name: asdict(preset) for name, preset in PRESETS.items()})
        return 0
    print(f"{'Name':16}{'Hugging Face id':31}{'Size':>8}  {'Licence':12}Languages")
    for name, model in PRESETS.items():
        languages = " ".join(model.languages) if len(model.languages) < 30 else len(model.languages)
        ability = ", and translates into English" * model.translates
        print(f"{name:16}{model.repository:31}{model.megabytes:5} MB  {model.licence:12}{languages}{ability}")
    print(
        f"\nThe default, auto, takes parakeet for its languages except Greek, {best_for(['th'])} for the others, "
        f"and {best_for([], 'translate')} to translate.\n--json lists every language."
    )
    return 0
