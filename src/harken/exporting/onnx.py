"""ONNX graphs, traced from the same networks that harken runs. Those with NeMo's features are laid out for onnx-asr."""

import json
import logging
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harken.errors import UsageError, needs_extra
from harken.files import write_lines
from harken.models import adapters
from harken.models.adapter_base import resolve_base_name
from harken.models.conformer import SeparableSubsampling
from harken.models.features import LogMel
from harken.models.heads import FrameHead, LstmPredictor, TransducerHead
from harken.models.loading import blaming, composite, load_model, open_checkpoint
from harken.models.model import Model
from harken.models.packing import Packing
from harken.models.wav2vec2 import Wav2Vec2

_OPSET = 20
# Each clip of a batch goes through the traced graph alone, so padding cannot change its text.
_BATCHED = """
batched (float[clips, {bands}, steps] audio_signal, int64[clips] length)
    => (float[clips, {shape}] {output}, int64[clips] encoded_lengths) {{
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    factor = Constant <value_ints = [{factor}]> ()
    widest = Shape <start = 2> (audio_signal)
    beyond = Add (widest, factor)
    before = Sub (beyond, one)
    longest = Div (before, factor)
    count = Size (length)
    stacked, encoded_lengths = Loop (count, "") <body = each (int64 number, bool going)
        => (bool on, float[?, ?] padded, int64 kept) {{
        on = Identity (going)
        row = Gather (audio_signal, number)
        valid = Gather (length, number)
        ends = Unsqueeze (valid, zero)
        cut = Slice (row, zero, ends, one)
        clip = Transpose (cut)
        made = Shape <end = 1> (frames)
        kept = Squeeze (made)
        lacking = Sub (longest, made)
        pads = Concat <axis = 0> (zero, zero, lacking, zero)
        padded = Pad (frames, pads)
    }}>
    {output} = Transpose <perm = {order}> (stacked)
}}"""
_BEFORE_TRACED = 6


class _Alone(Packing):
    """One clip of any length, which a trace must not pin down."""

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        return (x,)

    def pad(self, x: Tensor) -> Tensor:
        return x[None]

    def unpad(self, x: Tensor) -> Tensor:
        return x[0]

    def like(self, clips: Iterable[Tensor]) -> Packing:
        return self

    def halved(self) -> Packing:
        return self


class _Encoder(nn.Module):
    """To a frame head's log probabilities, or to what a transducer's joiner takes."""

    def __init__(self, model: Model, from_samples: bool) -> None:
        super().__init__()
        self.model, self.from_samples = model, from_samples

    def forward(self, clip: Tensor) -> Tensor:
        head: Any = self.model.head
        x = self.model.encoder(self.model.front_end(clip) if self.from_samples else clip, _Alone((1,)))[0]
        result: Tensor = head.output(x).log_softmax(1) if isinstance(head, FrameHead) else head.project(x)
        return result


class _Step(nn.Module):
    """One step of a transducer, under NeMo's names. After the tokens' logits come those of the durations 0, 1, 2..."""

    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.head, self.is_lstm = head, isinstance(head.predictor, LstmPredictor)

    def states(self, state: Tensor) -> Sequence[Tensor]:
        return state.permute(2, 1, 0, 3).unbind() if self.is_lstm else (state[None], torch.zeros(1, 1, 1))

    def forward(self, frame: Tensor, token: Tensor, _: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        head, state = self.head, torch.stack([first, second]).permute(2, 1, 0, 3) if self.is_lstm else first[0]
        prediction, state = head.predictor(token[0].long(), state)
        tokens, *known = head.joiner(frame[:, :, 0] + prediction).split(
            [head.vocabulary, *[1] * len(head.durations)], 1
        )
        steps = dict(zip(head.durations, known, strict=True))
        rest = (steps.get(step, torch.full((1, 1), -1e9)) for step in range(max(steps, default=-1) + 1))
        return torch.cat([tokens, *rest], 1)[None, None], *self.states(state)


def write(name: str, folder: Path, prefer_ctc: bool) -> None:
    config = composite(name)
    checkpoint = open_checkpoint(resolve_base_name(name, config) if config else name, prefer_ctc)
    with torch.device("meta"):
        encoder = checkpoint.build().encoder
    if not isinstance(encoder, Wav2Vec2) and not isinstance(getattr(encoder, "subsampling", 0), SeparableSubsampling):
        raise UsageError(f"{name}: only FastConformer and wav2vec2 models can be exported to ONNX")
    with needs_extra("export", "this export"):
        import onnxscript  # noqa: F401
    model = load_model(checkpoint, "fp32", "cpu")
    if config:
        with blaming(name):
            changes = adapters.read(Path(name), checkpoint)
        for key, weight in model.state_dict().items():
            weight.copy_(adapters.changed(key, weight, changes))
    head, front_end = model.head, model.front_end
    kind = "ctc" if isinstance(head, FrameHead) else "tdt" if head.durations else "rnnt"
    path = folder / ("model.onnx" if kind == "ctc" else "encoder-model.onnx")
    settings: dict[str, Any] = {"model_type": f"samples-{kind}", "samples_per_frame": model.stride}
    if isinstance(front_end, LogMel):
        bands, factor = front_end.filters.shape[1], model.stride // front_end.hop
        _trace(_Encoder(model, False), {"clip": torch.zeros(333, bands)}, ["frames"], path, True)
        _take_batches(path, bands, factor, kind == "ctc")
        settings = {"model_type": f"nemo-conformer-{kind}", "features_size": bands, "subsampling_factor": factor}
    else:
        _trace(
            _Encoder(model, True),
            {"samples": torch.randn(33_333)},
            ["logprobs" if kind == "ctc" else "outputs"],
            path,
            True,
        )
    if isinstance(head, TransducerHead):
        step, number = _Step(head), torch.ones(1, dtype=torch.int32)
        inputs = {"encoder_outputs": torch.zeros(1, head.predictor.width, 1), "targets": number[None].clone()}
        inputs |= {"target_length": number}
        inputs |= {f"input_states_{at}": x.clone() for at, x in enumerate(step.states(head.predictor.start(1)), 1)}
        _trace(
            step, inputs, ["outputs", "output_states_1", "output_states_2"], folder / "decoder_joint-model.onnx", False
        )
        settings["max_tokens_per_step"] = head.max_symbols
    pieces = [checkpoint.tokenizer.spelling(token).decode(errors="ignore") for token in range(head.vocabulary)]
    pieces[head.blank] = "<blk>"  # type: ignore[index]
    write_lines(folder / "vocab.txt", ("▁".join(piece.split(" ")) + f" {at}" for at, piece in enumerate(pieces)))
    write_lines(folder / "config.json", [json.dumps(settings, indent=2)])


def _trace(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], path: Path, any_length: bool) -> None:
    shapes = [{0: torch.export.Dim.DYNAMIC}] if any_length else None
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs, "opset_version": _OPSET}
    logging.disable(logging.WARNING)  # The exporter remarks on much that is no concern of the user's.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(), tuple(inputs.values()), dynamo=True, dynamic_shapes=shapes, verbose=False, **names
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.save(path, external_data=any_length)


def _take_batches(path: Path, bands: int, factor: int, is_ctc: bool) -> None:
    import onnx

    model = onnx.load(path, load_external_data=False)
    traced = onnx.compose.add_prefix_graph(model.graph, "traced/", rename_inputs=False, rename_outputs=False)
    ends = ("logprobs", "frames, tokens", [0, 1, 2]) if is_ctc else ("outputs", "width, frames", [0, 2, 1])
    graph = onnx.parser.parse_graph(
        _BATCHED.format(bands=bands, factor=factor, output=ends[0], shape=ends[1], order=ends[2])
    )
    body = next(node for node in graph.node if node.op_type == "Loop").attribute[0].g
    nodes = [*body.node[:_BEFORE_TRACED], *traced.node, *body.node[_BEFORE_TRACED:]]
    body.CopyFrom(onnx.helper.make_graph(nodes, body.name, body.input, body.output, traced.initializer))
    model.graph.CopyFrom(graph)
    path.write_bytes(model.SerializeToString())
