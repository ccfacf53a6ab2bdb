"""Evens out the sizes of a Dense layer's input channels before quantization, as in SmoothQuant (Xiao et al., 2023).

A few large channels would use up the eight bits of an input row. Each channel is divided by a factor, and the
weights that read it are multiplied by that factor. Sizes are estimated from the weights, so no audio is needed.
"""

from torch import Tensor, nn

INPUT_FACTORS = "input_factors"
"""The key, below a layer's name, of the (inputs,) factors that the layer must apply to its input."""
_MIN_SIZE_RATIO = 0.05  # Of the median.


class InputSmoother:
    """For one conversion of `model`. A module's `list_input_sources` declares inputs that come from other modules."""

    def __init__(self, model: nn.Module) -> None:
        self._sources: dict[str, str] = {}
        for prefix, module in model.named_modules():
            if list_input_sources := getattr(module, "list_input_sources", None):
                sources = list_input_sources().items()
                self._sources |= {f"{prefix}.{layer}": f"{prefix}.{source}" for layer, source in sources}
        self._output_sizes: dict[str, Tensor] = {}

    def is_ready(self, layer_name: str, state: dict[str, Tensor]) -> bool:
        """Return whether `state` has all that `smooth_layer` needs from other modules."""
        return layer_name not in self._sources or self._get_source_sizes(layer_name, state) is not None

    def smooth_layer(self, layer_name: str, weight: Tensor, state: dict[str, Tensor]) -> Tensor:
        """Return the smoothed (outputs, inputs) `weight`, and put the inverse factors into `state`."""
        gain_key, bias_key = f"{layer_name}.norm.weight", f"{layer_name}.norm.bias"
        if gain_key in state:
            factors = _clamp_sizes(state[gain_key].hypot(state[bias_key])).sqrt()
            state[gain_key] = state[gain_key] / factors
            state[bias_key] = state[bias_key] / factors
            return weight * factors
        if layer_name not in self._sources:
            return weight
        source_sizes = self._get_source_sizes(layer_name, state)
        assert source_sizes is not None
        input_sizes = source_sizes.repeat(weight.shape[1] // len(source_sizes))  # A convolution reads several frames.
        self._output_sizes[layer_name] = (weight.square() @ input_sizes.square()).sqrt()
        factors = (_clamp_sizes(input_sizes) / _clamp_sizes(weight.square().mean(0).sqrt())).sqrt()
        state[f"{layer_name}.{INPUT_FACTORS}"] = 1 / factors
        return weight * factors

    def _get_source_sizes(self, layer_name: str, state: dict[str, Tensor]) -> Tensor | None:
        """Return the estimated RMS of each output channel of the layer's source, a norm or an earlier Dense layer."""
        source = self._sources[layer_name]
        if source in self._sources:
            return self._output_sizes.get(source)
        gain, bias = state.get(f"{source}.weight"), state.get(f"{source}.bias")
        return None if gain is None or bias is None else gain.hypot(bias)


def _clamp_sizes(sizes: Tensor) -> Tensor:
    return sizes.clamp(min=_MIN_SIZE_RATIO * sizes.median() + 1e-12)
