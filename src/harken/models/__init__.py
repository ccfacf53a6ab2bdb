"""Networks as plain PyTorch modules, the pass that makes them int8, and checkpoint readers."""
