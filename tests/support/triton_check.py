import os

import torch
import triton
from triton.backends.compiler import GPUTarget

from harken.kernels import lattice_gpu
from harken.losses.lattice import Lattice, Topology

if os.environ["TRITON_INTERPRET"] == "0":
    kinds = "*fp64 *i64 *i64 i32 *i64 *fp64 *fp64 constexpr constexpr".split()
    signature = dict(zip(lattice_gpu._sum_paths.arg_names, kinds, strict=True))
    source = triton.compiler.ASTSource(lattice_gpu._sum_paths, signature, {"KINDS": 9, "BLOCK": 128})
    assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]
else:
    torch.manual_seed(0)
    frames, labels = torch.tensor([6, 1, 2, 4]), torch.tensor([4, 0, 4, 2])
    band = torch.tensor([[0, 0, 1, 1, 2, 2], [0] * 6, [0, 2, 2, 2, 2, 2], [0] * 6]), torch.tensor([3, 1, 3, 3])
    for topology, pruning in [
        (Topology(), ()),
        (Topology(), band),
        (Topology(modified=True), ()),
        (Topology(durations=(0, 1, 2)), ()),
    ]:
        lattice = Lattice(torch.ones(4, 4), frames, labels, topology, *pruning)
        arcs = torch.randn(len(lattice.clip), len(topology.moves))
        arcs[1, 0] = -torch.inf
        torch.testing.assert_close(lattice.on_gpu(arcs), lattice.sum_paths(arcs))
