"""A model with its objective, and the parts that only training needs."""

import math
from collections.abc import Iterable
from copy import deepcopy
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from harken.losses import Denominator
from harken.models import native, reworked
from harken.models.heads import FrameHead, TransducerHead
from harken.models.layers import Dense
from harken.models.model import Model
from harken.models.transformer import AttentionHead
from harken.training.batches import Batch
from harken.training.objectives import CtcLoss, SequenceLoss, TransducerLoss, WhisperLoss, attention_loss
from harken.training.optimizers import learn_scales
from harken.training.recipe import Recipe


class BaseLearner(nn.Module):
    """Calling it with a batch and the run's progress gives the loss. Its state leaves out what never changes."""

    leaves_parts_out = False

    def __init__(self, model: nn.Module, buffers_change: bool) -> None:
        super().__init__()
        self.model: Any = model
        tensors = model.state_dict(keep_vars=True)
        changes = {
            n: x.requires_grad or (buffers_change and not isinstance(x, nn.Parameter)) for n, x in tensors.items()
        }
        self._changing = [name for name in tensors if changes[name]]
        self._fixed = {f"model.{name}" for name in tensors if not changes[name]}

    def weights(self) -> dict[str, Tensor]:
        """Those of the model's that change, as they are served."""
        return self._copies(self._changing)

    @torch.no_grad()
    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Set the model's tensors to `weights`, which `weights()` returned."""
        for name, value in weights.items():
            module_name, _, tensor_name = name.rpartition(".")
            module = self.model.get_submodule(module_name)
            if parametrize.is_parametrized(module, tensor_name):  # Eve's raw tensor times its learned scale.
                parametrization = module.parametrizations[tensor_name]
                parametrization.original.copy_(value).div_(parametrization[0].log_scale.exp())
            else:
                getattr(module, tensor_name).copy_(value)

    def count_parameters(self) -> int:
        """Return the number of parameters of the model as it is saved: without LoRA, Eve's scales and tied copies."""
        parameters = dict(self.model.named_parameters())
        if isinstance(getattr(self.model, "head", None), AttentionHead):
            del parameters["head.output.weight"]  # Whisper ties it to the token embedding.
        names = (name for name in parameters if ".adapter." not in name and not name.endswith(".log_scale"))
        return sum(parameters[name].numel() for name in names)

    def _copies(self, names: Iterable[str]) -> dict[str, Tensor]:
        return {name: attrgetter(name)(self.model).detach().to("cpu", copy=True) for name in names}

    def state_dict(self, *args: Any, **options: Any) -> Any:
        return {name: tensor for name, tensor in super().state_dict().items() if name not in self._fixed}

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        return super().load_state_dict(super().state_dict() | state_dict)


class Learner(BaseLearner):
    """A recogniser's loss is for each second of audio. Only the first corpus's head is part of `model`."""

    def __init__(self, model: Model, recipe: Recipe, corpora: int, denominator: Denominator | None = None) -> None:
        super().__init__(model, buffers_change=recipe.objective.criterion != "finetune")
        self.objective, width, self._as_adapter = recipe.objective, recipe.encoder.width, recipe.finetune.adapter
        self._fixed |= {name.replace("model.", "losses.0.", 1) for name in self._fixed}
        self.leaves_parts_out = (corpora > 1 and recipe.data.separate_heads) or recipe.finetune.layer_drop > 0
        heads = [model.head, *(deepcopy(model.head) for _ in range(corpora - 1) if recipe.data.separate_heads)]
        self.losses, self.ctc = nn.ModuleList(), None
        for head in heads:
            if isinstance(head, TransducerHead):
                self.losses.append(TransducerLoss(head, width, self.objective))
            elif isinstance(head, AttentionHead):
                self.losses.append(WhisperLoss(head, self.objective))
            else:
                self.losses.append(SequenceLoss(head, denominator, self.objective) if denominator else CtcLoss(head))
        if self.objective.ctc_weight:  # Beside MMI or sMBR, it keeps the model's own head near to what it was.
            self.ctc = CtcLoss(heads[0] if denominator else FrameHead(width, model.head.vocabulary, native.BLANK))  # type: ignore[arg-type]
        self._warming = [block for block in self.model.modules() if isinstance(block, reworked.Block)]
        for module in self.model.modules():
            if isinstance(module, Dense):
                module.dropout = self.objective.dropout
            elif isinstance(module, nn.Dropout):
                module.p = self.objective.dropout
        if recipe.optimizer.kind == "eve":
            learn_scales(self)
        if self.objective.criterion != "likelihood":
            return
        for head in (part for part in self.modules() if isinstance(part, FrameHead | TransducerHead)):
            _favour_blank(head.output if isinstance(head, FrameHead) else head.joiner)
        for loss in (part for part in self.losses if hasattr(part, "am")):
            _favour_blank(loss.get_submodule("am"))

    def weights(self) -> dict[str, Tensor]:
        """An adapter needs the norm before each of its layers too."""
        own = super().weights()
        for layer in [name.removesuffix(".adapter.up") for name in own if name.endswith(".adapter.up")]:
            if self._as_adapter and self.model.get_submodule(layer).norm:
                own |= self._copies([f"{layer}.norm.weight", f"{layer}.norm.bias"])
        return own

    def forward(self, batch: Batch, progress: float) -> Tensor:
        objective, device = self.objective, next(self.parameters()).device
        warmth = progress / max(objective.model_warmup, 1e-9)
        for block in self._warming:
            block.warmth = warmth
        batch = batch.to(device)
        encoded, packing = self.model.encoder(batch.features, batch.packing)
        labelled = encoded, packing, batch
        own = self.losses[batch.corpus % len(self.losses)](*labelled, warmth)
        total: Tensor = (1 - objective.ctc_weight - objective.attention_weight) * own
        if self.ctc:
            total = total + objective.ctc_weight * self.ctc(*labelled, warmth)
        if self.model.decoder:
            total = total + objective.attention_weight * attention_loss(self.model.decoder, *labelled, objective)
        if torch.is_grad_enabled() and not total.requires_grad:  # Layer drop skipped every block of an adapter.
            total = total + 0 * next(parameter for parameter in self.parameters() if parameter.requires_grad).sum()
        return total * batch.weight


@torch.no_grad()
def _favour_blank(layer: Any) -> None:
    """Start as sure of the blank as the labels are. Otherwise the encoder learns that first, by ignoring its input."""
    scaled = parametrize.is_parametrized(layer, "bias")
    (layer.parametrizations.bias.original if scaled else layer.bias)[native.BLANK] = math.log(layer.out_features) + 2
