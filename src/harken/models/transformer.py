"""The transformer blocks of Whisper and wav2vec2, and the attention head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.models.attention import CachedAttention, CrossAttention, Lines, SelfAttention
from harken.models.layers import Dense
from harken.models.packing import Packing, sent


@dataclass(frozen=True)
class TransformerConfig:
    width: int
    layers: int
    heads: int
    feed_forward: int
    norm_first: bool = True


class EncoderBlock(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        width, first = config.width, config.norm_first
        self.qkv = Dense(width, 3 * width, before="norm" if first else None)
        self.attention = SelfAttention(width, config.heads)
        self.attention_out = Dense(width, width)
        self.up = Dense(width, config.feed_forward, before="norm" if first else None)
        self.down = Dense(config.feed_forward, width, before="gelu")
        self.attention_norm, self.norm = (nn.Identity() if first else nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        x = self.attention_norm(self.attention_out(self.attention(self.qkv(x), packing), residual=x))
        result: Tensor = self.norm(self.down(self.up(x), residual=x))
        return result


class DecoderBlock(nn.Module):
    def __init__(self, config: TransformerConfig, watched: tuple[int, ...]) -> None:
        super().__init__()
        width = config.width
        self.qkv = Dense(width, 3 * width, before="norm")
        self.attention = CachedAttention()
        self.attention_out = Dense(width, width)
        self.cross_query = Dense(width, width, before="norm")
        self.cross_kv = Dense(width, 2 * width)
        self.cross = CrossAttention(config.heads, watched)
        self.cross_out = Dense(width, width)
        self.up = Dense(width, config.feed_forward, before="norm")
        self.down = Dense(config.feed_forward, width, before="gelu")

    def forward(
        self, x: Tensor, past: Tensor, lines: Lines | Packing, rows: Packing, memory: Any, seen: Tensor
    ) -> Tensor:
        x = self.attention_out(self.attention(self.qkv(x), past, lines), residual=x)
        x = self.cross_out(self.cross(self.cross_query(x), rows, memory, seen), residual=x)
        result: Tensor = self.down(self.up(x), residual=x)
        return result


@dataclass(frozen=True)
class Memory:
    """A batch of encoder output, as each decoder block reads it."""

    layers: list[Any]
    packing: Packing


class AttentionHead(nn.Module):
    """A transformer decoder. `watched` lists the (layer, head) pairs whose attention follows the speech."""

    def __init__(
        self, config: TransformerConfig, vocabulary: int, context: int, watched: list[tuple[int, int]]
    ) -> None:
        super().__init__()
        self.config, self.vocabulary, self.context = config, vocabulary, context
        self.embedding = nn.Parameter(torch.empty(vocabulary, config.width).uniform_(-1, 1))
        self.positions = nn.Parameter(torch.empty(context, config.width).uniform_(-1, 1))
        heads = (tuple(head for at, head in watched if at == layer) for layer in range(config.layers))
        self.blocks = nn.ModuleList(DecoderBlock(config, own) for own in heads)
        self.output = Dense(config.width, vocabulary, bias=False, before="norm")

    def remember(self, encoded: Tensor, packing: Packing) -> Memory:
        blocks: Any = self.blocks
        return Memory([block.cross.remember(block.cross_kv, encoded, packing) for block in blocks], packing)

    def forward(self, tokens: Tensor, rows: Packing, memory: Memory) -> tuple[Tensor, Tensor]:
        """For training: the logits after each of the packed tokens, and the watched heads' (tokens, frames) weights."""
        x = rows.unpad(rows.pad(F.embedding(tokens, self.embedding)) + self.positions[: max(rows.lengths)])
        past, seen = x.new_empty(0, 2, self.config.heads, 0), x.new_zeros(len(x), max(memory.packing.lengths))
        for block, layer in zip(self.blocks, memory.layers, strict=True):
            x = block(x, past, rows, rows, layer, seen)
        return self.output(x), seen


class Decoding:
    """A tree of hypotheses over a batch, with room for `capacity` tokens. Entries are numbered as they are added."""

    def __init__(self, head: AttentionHead, memory: Memory, capacity: int) -> None:
        config, self.head, self.memory = head.config, head, memory
        self._past = head.positions.new_empty(config.layers, capacity, 2, config.heads, config.width // config.heads)
        self._seen = torch.empty(capacity, max(memory.packing.lengths), dtype=torch.float32, device=self._past.device)
        self._lines: list[list[int]] = []

    def __len__(self) -> int:
        return len(self._lines)

    def step(self, tokens: list[int], parents: Sequence[int | None], rows: Packing) -> Tensor:
        """Add tokens, `rows` of them for each clip, each after its parent entry. Returns what `head.output` takes."""
        first, lines = len(self), self._grow(parents)
        return self._run(sent(tokens, self._past.device), lines, rows, self._seen[first : len(self)].zero_())

    def straight_on(self, parents: Sequence[int | None], steps: int) -> Callable[[Tensor], Tensor]:
        """Takes so many steps of one token for each clip, without any word from the host."""
        first, count = len(self), len(parents)
        for _ in range(steps - 1):
            self._add(parents)
            parents = range(len(self) - count, len(self))
        lines, rows = self._grow(parents), Packing((1,) * count)
        lines.lengths.sub_(steps)
        own = torch.arange(first - count, first, device=self._past.device)

        def step(tokens: Tensor) -> Tensor:
            lines.lengths.add_(1)
            x = self._run(tokens, lines, rows, seen := self._seen.new_zeros(count, self._seen.shape[1]))
            self._seen.index_copy_(0, own.add_(count), seen)
            return x

        return step

    def attention(self, entry: int, count: int) -> Tensor:
        """(count, frames): where the decoder looked at each of the last entries on the way to this one."""
        return self._seen[sent(self._lines[entry][-count:], self._seen.device)]

    def _add(self, parents: Sequence[int | None]) -> None:
        for parent in parents:
            self._lines.append([*(() if parent is None else self._lines[parent]), len(self)])

    def _grow(self, parents: Sequence[int | None]) -> Lines:
        self._add(parents)
        lengths = list(map(len, added := self._lines[-len(parents) :]))
        entries = [line + [0] * (max(lengths) - len(line)) for line in added]
        return Lines(sent(entries, self._past.device), sent(lengths, self._past.device))

    def _run(self, tokens: Tensor, lines: Lines, rows: Packing, seen: Tensor) -> Tensor:
        head = self.head  # A line that has ended may be carried on past the last position.
        x = head.embedding[tokens] + head.positions[lines.lengths.clamp(max=head.context) - 1]
        for block, past, memory in zip(head.blocks, self._past, self.memory.layers, strict=True):
            x = block(x, past, lines, rows, memory, seen)
        return x
