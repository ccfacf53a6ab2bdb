"""Each loss and its gradient against a sum over every path, in float64."""

import pytest
import torch
from hypothesis import given, settings, strategies as st
from transformers.loss.loss_tdt import tdt_loss

from harken.losses import Topology, joiner_loss, pruned, pruned_loss, transducer_loss

V, J = 4, 5
TOPOLOGIES = [Topology(), Topology(3), Topology(modified=True), Topology(3, durations=(0, 1, 2), sigma=0.05)]
shapes = st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=3)


def problem(shapes, topology):
    torch.manual_seed(0)
    frames, labels = torch.tensor(shapes).T
    tokens = torch.tensor([token for token in range(V) if token != topology.blank])
    targets = tokens[torch.randint(V - 1, (len(shapes), labels.max()))]
    targets[torch.arange(labels.max()) >= labels[:, None]] = -1
    joiner = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(J, V + len(topology.durations))).double()
    sides = [
        torch.randn(len(shapes), n, J, dtype=torch.double, requires_grad=True) for n in (frames.max(), labels.max() + 1)
    ]
    return *sides, joiner, targets, frames, labels


def path_sum(scores, durations, target, frames, topology, allowed=lambda t, u: True):
    """scores (T, U + 1, V) are log probabilities of tokens, and durations (T, U + 1, D) of theirs."""

    def paths(t, u):
        if t >= frames or not allowed(t, u):
            return
        for emits in (False, True)[: 1 + (u < len(target))]:
            score = scores[t, u, target[u] if emits else topology.blank] - topology.sigma
            steps = [(d, durations[t, u, i]) for i, d in enumerate(topology.durations) if d or emits]
            for step, extra in steps or [(int(topology.modified or not emits), 0)]:
                if (t + step, u + emits) == (frames, len(target)) and (topology.modified or not emits):
                    yield score + extra
                yield from (score + extra + rest for rest in paths(t + step, u + emits))

    every = list(paths(0, 0))
    return -torch.stack(every).logsumexp(0) if every else scores.new_tensor(torch.inf)


def brute_force(logits, targets, frames, labels, topology, allowed=lambda b: lambda t, u: True):
    scores, durations = logits[..., :V].log_softmax(3), logits[..., V:].log_softmax(3)
    return torch.stack(
        [
            path_sum(scores[b], durations[b], targets[b, : labels[b]], frames[b], topology, allowed(b))
            for b in range(len(frames))
        ]
    )


def assert_same(ours, expected, inputs):
    torch.testing.assert_close(ours, expected)
    if (possible := expected.isfinite()).any():
        weights = torch.arange(1, 1 + possible.sum())
        gradients = (
            torch.autograd.grad((x[possible] * weights).sum(), inputs, retain_graph=True) for x in (ours, expected)
        )
        torch.testing.assert_close(*gradients)


@given(shapes, st.sampled_from(TOPOLOGIES))
def test_full_losses(shapes, topology):
    encoded, predicted, joiner, *labelled = problem(shapes, topology)
    logits, inputs = joiner(encoded[:, :, None] + predicted[:, None]), [encoded, predicted, *joiner.parameters()]
    expected = brute_force(logits, *labelled, topology)
    assert_same(transducer_loss(logits, *labelled, topology), expected, inputs)
    assert_same(joiner_loss(encoded, predicted, joiner, *labelled, topology), expected, inputs)


@given(
    shapes,
    st.sampled_from(TOPOLOGIES[:3]),
    st.sampled_from([2, 3, 9]),
    st.sampled_from([(0, 0), (0.25, 0), (0.1, 0.2)]),
)
@settings(max_examples=100)
def test_pruned_losses(shapes, topology, prune_range, scales):
    encoded, predicted, joiner, targets, frames, labels = problem(shapes, topology)
    am, lm, windows, labelled = encoded[..., :V] * 3, predicted[..., :V] * 3, [], (targets, frames, labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pruned, "_starts", lambda *a, f=pruned._starts: windows.append((f(*a), a[3])) or windows[0][0])
        simple, banded = pruned_loss(am, lm, encoded, predicted, joiner, *labelled, topology, prune_range, *scales)
    unigram = torch.cat([lm[b, : labels[b] + 1] for b in range(len(lm))]).softmax(1).mean(0)
    smoothed = (1 - sum(scales)) * (am[:, :, None] + lm[:, None]).log_softmax(3) + scales[0] * lm.log_softmax(2)[
        :, None
    ]
    smoothed = smoothed + scales[1] * (am + unigram.log()).log_softmax(2)[:, :, None]
    expected = [path_sum(smoothed[b], None, targets[b, : labels[b]], frames[b], topology) for b in range(len(lm))]
    assert_same(simple, torch.stack(expected), [encoded, predicted])

    ((starts, widths),), logits = windows, joiner(encoded[:, :, None] + predicted[:, None])
    inside = brute_force(logits, *labelled, topology, lambda b: lambda t, u: 0 <= u - starts[b, t] < widths[b])
    assert_same(banded, inside, [encoded, predicted, *joiner.parameters()])
    full = transducer_loss(logits, *labelled, topology)
    assert torch.equal(banded.isfinite(), full.isfinite()) and (banded >= full - 1e-9).all()
    if prune_range > labels.max():
        torch.testing.assert_close(banded, full)


def test_the_band_follows_the_alignment():
    torch.manual_seed(0)
    targets, times = torch.arange(1, 21)[None], torch.randperm(60)[:20].sort().values
    am = torch.zeros(1, 60, 21).index_put_((torch.tensor(0), times, targets[0]), torch.tensor(12.0))
    lm = torch.eye(22)[None, 1:, :21] * 6 + torch.eye(21)[0] * 12
    arguments = am, lm, torch.nn.Identity(), targets, torch.tensor([60]), torch.tensor([20])
    assert pruned_loss(am, lm, *arguments, prune_range=3)[1] == pytest.approx(float(joiner_loss(*arguments)), abs=0.05)


def test_tdt_matches_transformers():
    topology = Topology(3, durations=(0, 1, 2, 3, 4), sigma=0.02)
    encoded, predicted, joiner, targets, frames, labels = problem([(30, 9), (17, 12), (8, 1)], topology)
    logits = joiner(encoded[:, :, None] + predicted[:, None]).float()
    arguments = logits[..., :V], logits[..., V:], targets.clamp(min=0), frames, labels, 3, list(topology.durations)
    expected = tdt_loss(*arguments, sigma=0.02, reduction="none")
    torch.testing.assert_close(
        transducer_loss(logits, targets, frames, labels, topology), expected, atol=1e-3, rtol=1e-4
    )


def test_a_nan_is_not_hidden():
    logits = torch.zeros(1, 2, 2, V).index_fill(1, torch.tensor(1), torch.nan)
    assert transducer_loss(logits, torch.tensor([[1]]), torch.tensor([2]), torch.tensor([1])).isnan()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_gives_what_the_cpu_does():
    parts = problem([(30, 9), (17, 12)], Topology())
    expected = pruned_loss(parts[0], parts[1], *parts)
    parts = [part.cuda() for part in parts]
    torch.testing.assert_close(pruned_loss(parts[0], parts[1], *parts), expected, check_device=False)
