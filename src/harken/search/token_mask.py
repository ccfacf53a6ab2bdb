"""Restricts every search of a CTC or transducer model to a subset of its vocabulary."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harken.models.adapters import shallow
from harken.models.heads import FrameHead
from harken.models.model import Model
from harken.models.packing import sent

_MASKED_LOGIT = -1e4  # Finite, so that the searches' sums stay defined.


def mask_tokens(model: Model, token_ids: Sequence[int]) -> Model:
    """Return a model that shares the weights of `model` and never emits any of `token_ids`."""
    masked_model = shallow(model)
    layer_name = "head.output" if isinstance(model.head, FrameHead) else "head.joiner"
    blank, vocabulary_size = int(model.head.blank), model.head.vocabulary  # type: ignore[arg-type]
    masked_ids = sent(torch.tensor(token_ids, dtype=torch.long), next(model.parameters()).device)
    masked_model.set_submodule(
        layer_name, _MaskedOutput(model.get_submodule(layer_name), masked_ids, blank, vocabulary_size)
    )
    return masked_model


class _MaskedOutput(nn.Module):
    """Moves the probability of the masked tokens to the other non-blank tokens.

    The blank keeps its probability. Otherwise it would win every frame, and the words would be deleted.
    """

    def __init__(self, output_layer: nn.Module, masked_ids: Tensor, blank: int, vocabulary_size: int) -> None:
        super().__init__()
        self.output_layer = output_layer
        self.masked_ids = masked_ids
        self.blank = blank
        self.vocabulary_size = vocabulary_size

    def forward(self, x: Tensor) -> Tensor:
        """Map (rows, width) to (rows, vocabulary_size + durations) logits."""
        logits: Tensor = self.output_layer(x).float()
        token_logits = logits[:, : self.vocabulary_size]
        blank_logits = token_logits[:, self.blank].clone()
        token_logits[:, self.blank] = _MASKED_LOGIT
        total = token_logits.logsumexp(1)
        token_logits.index_fill_(1, self.masked_ids, _MASKED_LOGIT)
        token_logits[:, self.blank] = blank_logits + token_logits.logsumexp(1) - total
        return logits
