"""The attention operators. `int8` has a fused counterpart for each."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harken.models.layers import Dense
from harken.models.packing import Packing, sent

_BLOCK = 128


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(positions, width), sines and cosines interleaved."""
    rates = 1 / 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


def _by_head(x: Tensor, packing: Packing, parts: int, heads: int) -> Tensor:
    """(frames, parts * width) as (parts, clips, heads, longest, size)."""
    return packing.pad(x.unflatten(1, (parts, heads, -1))).permute(2, 0, 3, 1, 4)


def _packed(x: Tensor, packing: Packing) -> Tensor:
    return packing.unpad(x.transpose(1, 2)).flatten(1)


class SelfAttention(nn.Module):
    """Attention within each clip, from (frames, 3 * width) queries, keys and values."""

    context, chunk, global_token = 0, 0, False

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads

    @property
    def reach(self) -> int:
        """The farthest that a frame sees, if there is a limit."""
        return self.context + self.chunk

    def forward(self, qkv: Tensor, packing: Packing) -> Tensor:
        query, key, value = _by_head(qkv, packing, 3, self.heads)
        mask = packing.present(qkv.device) if len(set(packing.lengths)) > 1 else None
        if qkv.is_cpu and qkv.requires_grad and qkv.dtype == torch.bfloat16:  # PyTorch's own is three times slower.
            scores = query * query.shape[3] ** -0.5 @ key.mT
            scores = scores if mask is None else scores.add_(torch.where(mask, 0, -torch.inf).to(scores))
            return _packed(scores.softmax(3) @ value, packing)
        return _packed(F.scaled_dot_product_attention(query, key, value, mask), packing)


class RelativeAttention(SelfAttention):
    """Transformer-XL's, which also scores each key by its distance. It sees `context` frames each way; 0 is all.

    With a `chunk`, a frame sees the rest of its chunk and the `context` frames before that. With the `global_token`,
    every frame sees the first once more, and the first sees all, by content alone.
    """

    def __init__(self, width: int, heads: int, context: int = 0, chunk: int = 0, global_token: bool = False) -> None:
        super().__init__(width, heads)
        self.context, self.chunk, self.global_token = context, chunk, global_token
        self.position = Dense(width, width, bias=False)
        self.biases = nn.Parameter(torch.zeros(2, heads, width // heads))

    def distances(self, reach: int) -> Tensor:
        """(2 * reach, width): the distances reach, reach - 1, ... 1 - reach, projected."""
        encoded = sinusoids(torch.arange(reach, -reach, -1, device=self.biases.device), self.width)
        projected: Tensor = self.position(encoded.to(self.biases.dtype))
        return projected

    def forward(self, qkv: Tensor, packing: Packing) -> Tensor:
        parts, present = _by_head(qkv, packing, 3, self.heads), packing.present(qkv.device)
        length, step = parts.shape[3], max(_BLOCK, self.reach)
        if not self.context or torch.compiler.is_exporting() or length <= step + self.reach:
            spans, table = [(0, length, 0, length)], self.distances(length)
        else:  # In blocks, so that time and memory are linear.
            edges = ((top, min(length, top + step)) for top in range(0, length, step))
            spans = [(top, end, max(0, top - self.reach), min(length, end + self.reach)) for top, end in edges]
            table = self.distances(step + self.reach)
        table = table.T.reshape(self.heads, parts.shape[4], -1)
        mixed = _packed(torch.cat([self._attend(parts, present, table, *span) for span in spans], 2), packing)
        return with_overviews(mixed, qkv, packing, self.heads) if self.global_token else mixed

    def _attend(
        self, parts: Tensor, present: Tensor, table: Tensor, top: int, end: int, first: int, last: int
    ) -> Tensor:
        """The queries from `top` to `end`, over the keys from `first` to `last`."""
        query, (key, value), scale = parts[0, :, :, top:end], parts[1:, :, :, first:last], parts.shape[4] ** -0.5
        rows, columns = (
            torch.arange(top, end, device=query.device)[:, None],
            torch.arange(first, last, device=key.device),
        )
        (content_bias, position_bias), seen = self.biases[:, :, None], present[..., first:last]
        by_distance = (query + position_bias) @ table * scale
        by_key = by_distance.gather(3, (table.shape[2] // 2 - rows + columns).expand(*query.shape[:3], -1))
        if self.context:  # Padding sees itself, or it would see nothing.
            start = rows // self.chunk * self.chunk if self.chunk else rows
            near = (columns >= start - self.context) & (columns < start + (self.chunk or self.context + 1))
            seen = seen & near | (columns == rows)
        by_key = by_key.masked_fill(~seen, -torch.inf)
        if self.global_token:
            unbiased = -scale * content_bias @ parts[1, :, :, :1].mT
            by_key = torch.cat([by_key, unbiased.to(by_key).expand(*query.shape[:3], 1)], 3)
            key, value = torch.cat([parts[1:, :, :, first:last], parts[1:, :, :, :1]], 3)
        return F.scaled_dot_product_attention(query + content_bias, key, value, by_key)


def overview(pieces: Iterable[Tensor], heads: int) -> Tensor:
    """(width,): the first frame's attention to all of a clip, whose (frames, 3 * width) may come in pieces."""
    totals, means, first = [], [], list[Tensor]()
    for piece in pieces:
        query, key, value = piece.unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
        first = first or [query[:, :1] * query.shape[2] ** -0.5]
        scores = first[0] @ key.mT
        totals.append(scores.logsumexp(2, keepdim=True))
        means.append(scores.softmax(2).to(value) @ value)
    return (torch.stack(totals).softmax(0) * torch.stack(means)).sum(0).flatten()


def with_overviews(mixed: Tensor, qkv: Tensor, packing: Packing, heads: int) -> Tensor:
    """Each clip's first row is replaced."""
    clips = zip(packing.split(qkv), packing.split(mixed), strict=True)
    return torch.cat([part for clip, own in clips for part in (overview([clip], heads)[None].to(own), own[1:])])


class CrossAttention(nn.Module):
    """A decoder's attention to the encoder. What the `watched` heads look at tells when each token was said."""

    def __init__(self, heads: int, watched: tuple[int, ...]) -> None:
        super().__init__()
        self.heads, self.watched = heads, list(watched)

    def remember(self, project: nn.Module, encoded: Tensor, packing: Packing) -> Any:
        """The keys and values that `project` makes of (frames, width), in the form that `forward` reads."""
        key, value = _by_head(project(encoded), packing, 2, self.heads).contiguous()
        absent = ~packing.present(key.device) if len(set(packing.lengths)) > 1 else None
        return key, value, absent, sent(self.watched, key.device)

    def forward(self, queries: Tensor, rows: Packing, memory: Any, seen: Tensor) -> Tensor:
        """Each clip's `rows` of queries (rows, width). The watched heads' weights are added to seen (rows, longest)."""
        (key, value, absent, watched), (query,) = memory, _by_head(queries, rows, 1, self.heads)
        scores = query * query.shape[3] ** -0.5 @ key.mT
        weights = (scores if absent is None else scores.masked_fill(absent, -torch.inf)).softmax(3)
        if self.watched:
            seen += rows.unpad(weights.index_select(1, watched).sum(1))
        return _packed(weights @ value, rows)


class Lines(NamedTuple):
    """For each row, the entries of the tokens that led to it; the first `lengths` count, and the last is its own."""

    entries: Tensor
    lengths: Tensor


class CachedAttention(nn.Module):
    """A decoder's attention to its own past, which hypotheses share and never copy."""

    def forward(self, qkv: Tensor, past: Tensor, lines: Lines | Packing) -> Tensor:
        """Store the keys and values of qkv (rows, 3 * width) in past (entries, 2, heads, size), and attend.

        With a Packing for `lines`, the rows are whole sequences, as in training, and nothing is stored.
        """
        if isinstance(lines, Packing):
            query, key, value = _by_head(qkv, lines, 3, past.shape[2])
            return _packed(F.scaled_dot_product_attention(query, key, value, is_causal=True), lines)
        qkv, own = qkv.view(len(qkv), 3, *past.shape[2:]), lines.entries.gather(1, lines.lengths[:, None] - 1)
        past[own[:, 0]] = qkv[:, 1:]
        present = torch.arange(lines.entries.shape[1], device=qkv.device) < lines.lengths[:, None]
        key, value = past[lines.entries.where(present, own)].permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(qkv[:, 0, :, None], key, value, present[:, None, None]).flatten(1)
