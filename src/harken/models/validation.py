"""The checks that every checkpoint reader applies. Each raises ValueError with the name of the setting or tensor."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

type TensorReaders = Mapping[str, Callable[[], Tensor]]
type SupportedValues = Mapping[str, Sequence[Any]]
"""For each setting, the values that are implemented. A setting that is absent has a supported default."""
_MAX_VALUE_LENGTH = 60  # Characters of a setting's value in a message.


def check_format_version(version: int, latest_version: int) -> None:
    if version > latest_version:
        raise ValueError(
            f"it was written by a later harken (format_version {version}; this one reads up to {latest_version}); "
            "upgrade to load it"
        )


def check_values(section: str, settings: Mapping[str, Any], supported_values: SupportedValues) -> None:
    """Reject a setting whose value is not implemented. `section` names the file or the part that has `settings`."""
    for key, values in supported_values.items():
        if key in settings and settings[key] not in values:
            supported = " or ".join(str(value) for value in values if value is not None)
            detail = f"only {supported} is supported" if supported else "that is not supported"
            raise ValueError(f"its {section} has {key}: {settings[key]!s:.{_MAX_VALUE_LENGTH}}, and {detail}")


def check_keys(section: str, settings: Mapping[str, Any], known_keys: Collection[str]) -> None:
    """Reject a setting that is not among `known_keys`, unless it is null: it may change the computation."""
    for key, value in settings.items():
        if key not in known_keys and value is not None:
            raise ValueError(f"its {section} has {key}: {value!s:.{_MAX_VALUE_LENGTH}}, an unknown setting")


def convert_tensors(
    readers: TensorReaders,
    convert: Callable[[TensorReaders], Iterator[tuple[str, Tensor]]],
    build: Callable[[], nn.Module],
    unused_pattern: str | None = None,
) -> Iterator[tuple[str, Tensor]]:
    """Yield `convert(readers)`, provided that it reads every stored tensor and gives exactly the state of `build()`.

    `unused_pattern` matches the start of the stored names that are known to have no effect on inference.
    """
    with torch.device("meta"):
        expected_tensors = build().state_dict()
    names_read: list[str] = []

    def track(name: str) -> Callable[[], Tensor]:
        def read_tensor() -> Tensor:
            names_read.append(name)
            return readers[name]()

        return read_tensor

    used_readers = {name: track(name) for name in readers if not (unused_pattern and re.match(unused_pattern, name))}
    read_count = 0
    try:
        for name, tensor in convert(used_readers):
            stored_name = names_read[min(read_count, len(names_read) - 1)]
            read_count = len(names_read)
            _check_tensor(stored_name, tensor, expected_tensors.pop(name, None))
            yield name, tensor
    except KeyError as error:
        raise ValueError(f"the weights lack {error.args[0]}") from error
    except RuntimeError as error:  # Tensors that are to be joined or reshaped have incompatible shapes.
        raise ValueError(f"the weights do not fit the configuration at {names_read[-1]}: {error}") from error
    if unread_names := sorted(used_readers.keys() - names_read):
        _check_tensor(unread_names[0], None, None)
    if expected_tensors:
        raise ValueError(f"the weights lack {next(iter(expected_tensors))}")


def _check_tensor(stored_name: str, tensor: Tensor | None, expected: Tensor | None) -> None:
    if tensor is None or expected is None:
        raise ValueError(f"it has the tensor {stored_name}, which belongs to no supported layer")
    if tensor.shape != expected.shape:
        raise ValueError(
            f"the weights do not fit the configuration at {stored_name}: "
            f"the shape is {list(tensor.shape)}, not {list(expected.shape)}"
        )
    if expected.is_floating_point() and not tensor.is_floating_point():
        raise ValueError(f"the tensor {stored_name} is {tensor.dtype}; quantized weights are not supported")
