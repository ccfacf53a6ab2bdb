"""MMI and sMBR, values and gradients, against sums over every path."""

import itertools
import math
from collections import Counter

import torch
from hypothesis import given, settings, strategies as st

from harken.losses import Denominator, mmi_loss, smbr_loss

texts = st.lists(st.lists(st.integers(1, 2), max_size=3).map(tuple), min_size=2, max_size=5)


def ngram(transcripts, order):
    def grams(text):
        marked = ("start", *text, "end")
        return [marked[max(0, end - order) : end] for end in range(2, len(marked) + 1)]

    counts = Counter(gram for text in [(), *transcripts] for gram in grams(text))
    totals = Counter(gram[:-1] for gram in counts.elements())
    return lambda text: sum(math.log(counts[g] / totals[g[:-1]]) if counts[g] else -math.inf for g in grams(text))


def brute_force(scores, target, language, boost):
    paths = torch.tensor(list(itertools.product(range(3), repeat=len(scores))))
    said = [tuple(token for token, _ in itertools.groupby(path) if token) for path in paths.tolist()]
    totals = scores[range(len(scores)), paths].sum(1) + 0.7 * scores.new_tensor(list(map(language, said)))
    own = torch.tensor([text == target for text in said])
    errors = (paths != paths[own][totals[own].argmax()]).sum(1).double()
    return (totals + boost * errors).logsumexp(0) - totals[own].logsumexp(0), (totals.softmax(0) * errors).sum()


@settings(max_examples=25)
@given(texts, st.integers(2, 4), st.sampled_from([0, 0.3]))
def test_values_and_gradients(transcripts, order, boost):
    torch.manual_seed(0)
    scores, frames = torch.randn(2, 6, 3, dtype=torch.double, requires_grad=True), torch.tensor([5, 6])
    targets = torch.tensor([[*text, 0, 0, 0][:3] for text in transcripts[:2]])
    arguments = scores, targets, frames, (targets > 0).sum(1), Denominator(transcripts, order, 0.7)
    clips = [brute_force(scores[b, : frames[b]], transcripts[b], ngram(transcripts, order), boost) for b in range(2)]
    for ours, theirs in zip(
        (mmi_loss(*arguments, boost), smbr_loss(*arguments)), zip(*clips, strict=True), strict=True
    ):
        torch.testing.assert_close(ours, torch.stack(theirs))
        gradients = (torch.autograd.grad(x[0] + 2 * x[1], scores, retain_graph=True) for x in (ours, theirs))
        torch.testing.assert_close(*gradients)


def test_mmi_against_a_graph_that_allows_everything_is_ctc():
    scores, targets = torch.randn(1, 400, 4).mul(5).log_softmax(2), torch.randint(1, 4, (1, 60))
    lengths, free = (torch.tensor([400]), torch.tensor([60])), Denominator(itertools.product([1, 2, 3], repeat=2), 2, 0)
    expected = torch.nn.functional.ctc_loss(scores.transpose(0, 1), targets, *lengths, reduction="none")
    torch.testing.assert_close(mmi_loss(scores, targets, *lengths, free), expected, rtol=1e-4, atol=0)
