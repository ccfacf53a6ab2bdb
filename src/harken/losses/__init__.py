"""Losses for any PyTorch model. Each returns one value for each clip, and works with autograd.

Shapes are padded: B clips, T frames, U labels, V tokens with the blank, J the joiner's width.
"""

from harken.graphs.ctc import Denominator
from harken.losses.lattice import Topology
from harken.losses.pruned import pruned_loss
from harken.losses.sequence import mmi_loss, smbr_loss
from harken.losses.transducer import joiner_loss, transducer_loss

__all__ = ["Denominator", "Topology", "joiner_loss", "mmi_loss", "pruned_loss", "smbr_loss", "transducer_loss"]
