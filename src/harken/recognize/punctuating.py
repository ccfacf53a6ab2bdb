"""What `harken punctuate` does."""

import os
from collections.abc import Iterable, Iterator
from itertools import batched

from harken.files import Place
from harken.models.loading import resolve
from harken.models.punctuator import Punctuator
from harken.options import Device

_LINES = 256


def punctuate(lines: str | Iterable[str], model: Place, device: Device = "auto") -> Iterator[str]:
    """Each line with its marks put in. No word, space or mark that it has is changed."""
    punctuator = Punctuator(os.fspath(model), device=resolve("fp32", device)[1])
    batches = batched(lines.split("\n") if isinstance(lines, str) else lines, _LINES, strict=False)
    return (line for batch in batches for line in punctuator.punctuate(batch))
