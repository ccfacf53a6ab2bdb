"""FastConformer's long-form mode (Rekesh et al., 2023): hours in one pass, in linear time and memory."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from harken.audio import Samples
from harken.models.adapters import shallow
from harken.models.attention import RelativeAttention, overview
from harken.models.conformer import Block
from harken.models.model import Model
from harken.models.packing import Packing

CONTEXT = 128
_PIECE = 1536  # Frames. The layers' wide insides are only ever held for so many.


def is_conformer(model: Model) -> bool:
    return any(isinstance(block, Block) for block in getattr(model.encoder, "blocks", ()))


def limited(model: Model, context: int | None, global_token: bool) -> Model:
    """The same weights, with attention that sees `context` frames each way: by default, as it was trained to."""
    model = shallow(model)
    for attention in (module for module in model.modules() if isinstance(module, RelativeAttention)):
        attention.context = context or attention.context or CONTEXT
        attention.global_token |= global_token
    return model


def encode_as_one(model: Model, clips: Iterable[Samples]) -> tuple[Tensor, Packing]:
    """Consecutive clips, which are subsampled apart and then go through the blocks together."""
    encoder: Any = model.encoder
    parts = [encoder.subsampling(each, Packing((len(each),)))[0] for each in map(model.features, clips)]
    x, packing = torch.cat(parts), Packing(tuple(map(len, parts)))
    del parts
    for block in encoder.blocks:
        run_in_pieces(block, x)
    return x, packing


def run_in_pieces(block: Block, x: Tensor, size: int = _PIECE) -> None:
    """What the block makes of one long clip takes the place of x."""
    attention = next(module for module in block.modules() if isinstance(module, RelativeAttention))
    halo, pieces = attention.reach + block.taps, x.split(max(size, 2 * attention.reach + block.taps))
    for piece in pieces:
        piece.copy_(block.feed_forward1(piece))
    first = overview(map(block.qkv, pieces), attention.heads) if attention.global_token else None
    # Each piece starts with the clip's first frame, for that is the global token. Beyond the halo, it does no harm.
    token, before, end = x[: int(attention.global_token)].clone(), x[:0], 0
    for piece in pieces:
        end += len(piece)
        rows = torch.cat([before, x[end - len(piece) : end + halo]])
        mixed = block.mix(rows, Packing((len(rows),)), None if len(before) else first)[len(before) :][: len(piece)]
        before = torch.cat([token, piece[-halo:]])
        piece.copy_(block.norm(block.feed_forward2(mixed)))
