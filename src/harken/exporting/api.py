"""What `harken export` does."""

import logging
import os
from pathlib import Path
from typing import Any

from harken.errors import UsageError
from harken.exporting import hf, onnx
from harken.files import Place
from harken.models import dialects
from harken.models.copying import stage_model_directory
from harken.models.loading import composite
from harken.options import ExportOptions
from harken.search.sources import read_stored


def export(model: Place, output: Place, **options: Any) -> Path:
    """Write the model into the directory `output`, whole or not at all. `options` are the fields of `ExportOptions`."""
    settings, name, folder = ExportOptions(**options), os.path.expanduser(model), Path(output)
    if composite(name).get("model_type") == dialects.KIND:
        raise UsageError(f"{name}: holds several models; export {Path(name, dialects.SHARED)} or one of its experts")
    inputs = [Path(name), Path(name, composite(name).get("base", ""))]
    with stage_model_directory(folder, overwrite=settings.overwrite, inputs=inputs) as staging_directory:
        (hf if settings.to == "hf" else onnx).write(name, staging_directory, settings.head == "ctc")
    if read_stored(Path(name)):
        logging.getLogger("harken").warning("%s: other programs will not use its search settings", name)
    return folder
