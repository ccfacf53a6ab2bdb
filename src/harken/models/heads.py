"""Heads: what turns encoder frames into scores for tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.models.layers import Activation, Dense
from harken.models.transformer import AttentionHead


class FrameHead(nn.Module):
    """One distribution a frame, as in CTC."""

    def __init__(self, width: int, vocabulary: int, blank: int) -> None:
        super().__init__()
        self.blank, self.vocabulary = blank, vocabulary
        self.output = Dense(width, vocabulary)


class LstmPredictor(nn.Module):
    """A transducer's memory of the tokens so far. Its state is (batch, layers, 2, width)."""

    def __init__(self, vocabulary: int, width: int, layers: int, embedding: int | None = None) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Parameter(torch.empty(vocabulary, embedding or width).uniform_(-1, 1))
        self.inputs = nn.ModuleList(Dense(n, 4 * width) for n in [embedding or width] + [width] * (layers - 1))
        self.recurrents = nn.ModuleList(Dense(width, 4 * width) for _ in range(layers))
        self.output = Dense(width, width)

    def start(self, batch: int) -> Tensor:
        return self.embedding.new_zeros(batch, len(self.inputs), 2, self.width)

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: (batch,) tokens to the (batch, width) prediction and the next state."""
        x, parts = self.embedding[tokens], []
        for from_input, recurrent, layer in zip(self.inputs, self.recurrents, state.unbind(1), strict=True):
            hidden, cell = layer.unbind(1)
            gates = recurrent(hidden, from_input(x))
            admit, forget, _, emit = gates.sigmoid().chunk(4, 1)
            cell = forget * cell + admit * gates.chunk(4, 1)[2].tanh()
            x = emit * cell.tanh()
            parts += [x, cell]
        return self.output(x), torch.stack(parts, 1).view_as(state)

    def sequence(self, tokens: Tensor) -> Tensor:
        """Every step at once: (batch, length) tokens to (batch, length, width)."""
        pairs: Any = zip(self.inputs, self.recurrents, strict=True)
        weights = [w for ours, theirs in pairs for w in (ours.weight, theirs.weight, ours.bias, theirs.bias)]
        state = self.start(len(tokens)).permute(2, 1, 0, 3).contiguous().unbind()
        x = F.embedding(tokens, self.embedding)
        predicted: Tensor = self.output(torch.lstm(x, state, weights, True, len(self.inputs), 0, True, False, True)[0])
        return predicted


class StatelessPredictor(nn.Module):
    """Sees only the last two tokens (Ghodsi et al., 2020). Its state is the earlier one's embedding."""

    def __init__(self, vocabulary: int, width: int, embedding: int) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Parameter(torch.empty(vocabulary, embedding).uniform_(-1, 1))
        self.taps = nn.Parameter(torch.empty(2, embedding).uniform_(-1, 1))
        self.output = Dense(embedding, width, before="relu")

    def start(self, batch: int) -> Tensor:
        return self.embedding.new_zeros(batch, self.embedding.shape[1])

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x = F.embedding(tokens, self.embedding)
        return self.output(state * self.taps[0] + x * self.taps[1]), x

    def sequence(self, tokens: Tensor) -> Tensor:
        return self.forward(tokens, F.pad(F.embedding(tokens, self.embedding), (0, 0, 1, -1)))[0]


type Predictor = LstmPredictor | StatelessPredictor


class TransducerHead(nn.Module):
    """TDT, whose joiner scores each token and then each duration; RNN-T is TDT without durations."""

    def __init__(
        self,
        width: int,
        predictor: Predictor,
        blank: int,
        durations: tuple[int, ...],
        max_symbols: int,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        self.blank, self.durations, self.max_symbols = blank, durations, max_symbols
        self.vocabulary, joint_width = len(predictor.embedding), predictor.width
        self.project = Dense(width, joint_width)
        self.predictor = predictor
        self.joiner = Dense(joint_width, self.vocabulary + len(durations), before=activation)


type Head = FrameHead | TransducerHead | AttentionHead
