"""The files that a dialect model takes over from the model that `init` names."""

import logging
import shutil
from pathlib import Path

from harken.files import stage_file
from harken.models.copying import copy_network, copy_punctuation_model, list_punctuation_models
from harken.models.loading import open_checkpoint
from harken.output_policy import OutputGuard, stage_directory
from harken.search import sources
from harken.training.pretrained import with_head


def copy_starting_model(init: str, output_directory: Path) -> None:
    """Copy the network `init` and its search settings. Settings that `output_directory` already has are kept."""
    if with_head(init, output_directory) != init:  # That has written the model.
        return
    copy_network(init, output_directory)
    source_directory = open_checkpoint(init).files[0].parent
    if (output_directory / sources.SETTINGS).exists() or not (source_directory / sources.SETTINGS).exists():
        return
    settings = sources.read_stored(source_directory)
    paths = [Path(value) for key, value in settings.items() if key in sources.FILES and isinstance(value, str)]
    for path in (*paths, source_directory / sources.SETTINGS):
        with stage_file(output_directory / path.name) as temporary_path:
            shutil.copyfile(path, temporary_path)


def copy_punctuation_models(init: str, output_directory: Path) -> None:
    """Copy the punctuation models of `init`. One in `output_directory` is replaced only if it is an unedited copy."""
    guard = OutputGuard(overwrite=False)
    for source_directory in list_punctuation_models(Path(init).expanduser()):
        target_directory = output_directory / source_directory.name
        if not all(guard.find_entry(path) for path in target_directory.glob("[!.]*")):
            logging.getLogger("harken").warning(
                "%s: was trained or edited here, so %s does not replace it", target_directory, source_directory
            )
            continue
        with stage_directory(target_directory, overwrite=False) as staging_directory:
            copy_punctuation_model(source_directory, staging_directory)
