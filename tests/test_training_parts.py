"""The pieces of training, each against something independent."""

import itertools
import json
import math
import re
import tomllib
from pathlib import Path

import lhotse
import numpy as np
import pytest
import torch

import harken
from harken.graphs.lexicon import lexicon_words, read_lexicon
from harken.models import native
from harken.models.features import Filterbank
from harken.models.heads import LstmPredictor, StatelessPredictor
from harken.models.packing import Packing
from harken.models.reworked import Balancer, _Balance
from harken.models.transformer import AttentionHead, Decoding, TransformerConfig
from harken.text.tokenizer import read_sentence_pieces
from harken.training import augment
from harken.training.augment import in_another_voice, spec_augment, with_noise
from harken.training.batches import Batch, plans
from harken.training.learner import Learner
from harken.training.optimizers import Eve, Muon, make_optimizer, rate_at
from harken.training.recipe import Data, Optimizer, Units
from harken.training.recipe_files import as_settings, read_recipe
from harken.training.state import State, Validation
from harken.training.units import learn_units
from support.recipes import FROM_SCRATCH


def test_filterbanks_match_lhotse(speech):
    expected = lhotse.Fbank(lhotse.FbankConfig(torchaudio_compatible_mel_scale=True)).extract(
        speech[4000:54_321], 16000
    )
    np.testing.assert_allclose(Filterbank(80, False)(torch.from_numpy(speech[4000:54_321])), expected, atol=2e-2)


@pytest.mark.parametrize("predictor", [LstmPredictor(9, 6, 2, 5), StatelessPredictor(9, 6, 5)])
def test_a_predictor_trains_as_it_decodes(predictor):
    tokens, state = torch.randint(9, (3, 7)), predictor.start(3)
    for column, expected in zip(tokens.T, predictor.sequence(tokens).unbind(1), strict=True):
        predicted, state = predictor(column, state)
        torch.testing.assert_close(predicted, expected)


@torch.no_grad()
def test_the_attention_decoder_trains_as_it_decodes():
    head, tokens, rows = (
        AttentionHead(TransformerConfig(16, 2, 2, 20), 9, 10, []),
        torch.randint(9, (7,)),
        Packing((3, 4)),
    )
    memory = head.remember(torch.randn(12, 16), Packing((7, 5)))
    stepped = Decoding(head, memory, 7).step(tokens.tolist(), [None, 0, 1, None, 3, 4, 5], rows)
    torch.testing.assert_close(head(tokens, rows, memory)[0], head.output(stepped))


@pytest.mark.parametrize("kind", ["unigram", "bpe", "characters"])
def test_units_do_not_damage_thai_or_bengali(kind, tmp_path):
    texts = [harken.normalize(text) for text in ("น้ำดื่ม ทำงาน", "বিষয়টি পড়ে র\u200d্যাব", "it's ①")] * 9
    tokenizer = learn_units(lambda: texts, Units(kind, 20), phones=False)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for text in texts[:3]:
        ids = tokenizer.encode(text).ids
        words = read_sentence_pieces(tmp_path).words(ids)
        assert min(ids) > 1 and "".join(" " * word.spaced + word.text for word in words).strip() == text


def test_lexicons(tmp_path):
    lines = ";;; notes", "'A  X", "A  AH", "A(2)\tEY", "", "Read 0.5 R IY D # a verb", ",", '"yes";Y EH S;', "!SIL SIL"
    (tmp_path / "a.dic").write_text("\n".join([*lines, "ma 1 m a 1", "new york\tN Y", "ICE-CREAM AY S", "ดี d i"]))
    assert read_lexicon(tmp_path / "a.dic") == {
        "'a": ["X"],
        "a": ["AH", "EY"],
        "read": ["R IY D"],
        "yes": ["Y EH S"],
        "ma": ["m a 1"],
        "new york": ["N Y"],
        "ice-cream": ["AY S"],
        "ดี": ["d i"],
    }


def test_read_lexicon_keeps_click_and_skips_silence_entry(tmp_path):
    (tmp_path / "a.dic").write_text("!SIL SIL\n!xóõ ! x o o\n", "utf-8")
    assert read_lexicon(tmp_path / "a.dic") == {"!xóõ": ["! x o o"]}


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [("yes กินดี", ["yes", "กิน", "ดี"]), ("ice-cream", ["ice-cream"]), ("yes-man", ["yes", "man"])],
)
def test_lexicon_words_splits_only_runs_that_lexicon_lacks(text, expected_words):
    lexicon = {"yes": ["Y EH S"], "ice-cream": ["AY S"], "ดี": ["d i"]}
    assert lexicon_words(text, lexicon) == expected_words


def test_schedules_follow_their_formulas():
    steps, near = 400_000, lambda value: pytest.approx(value, rel=1e-6)
    noam = Optimizer(rate=5 / (512 * 80_000) ** 0.5, schedule="noam", warmup=80_000 / steps)
    eden = Optimizer(rate=0.003, schedule="eden", warmup=0, eden_knees=(5000 / steps, 6 / 30))
    for step in (1000, 80_000, 300_000):
        assert rate_at(step / steps, noam, 30) == near(5 * 512**-0.5 * min(step**-0.5, step * 80_000**-1.5))
        epoch = 30 * step / steps
        assert rate_at(step / steps, eden, 30) == near(
            0.003 * ((1 + (step / 5000) ** 2) * (1 + (epoch / 6) ** 2)) ** -0.25
        )
    stepped = Optimizer(rate=0.01, schedule="step", warmup=0, drop_epochs=(4, 8))
    assert [rate_at(epoch / 10, stepped, 10) for epoch in range(10)] == near([0.01] * 4 + [0.001] * 4 + [0.0001] * 2)
    for schedule, middle in (("cosine", (1 + math.cos(math.pi / 4)) / 2), ("linear", 0.75)):
        assert [rate_at(p, Optimizer(rate=1, schedule=schedule, warmup=0.2), 1) for p in (0.1, 0.4, 1)] == near(
            [0.5, middle, 0]
        )


def test_eve_shrinks_only_what_has_outgrown_its_size():
    parameters = [torch.nn.Parameter(torch.tensor(value)) for value in ([0.2, -0.2], [0.05, 0.05], 1.995)]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, -3)
    Eve(parameters, 0.01).step()
    assert torch.cat([p.detach().flatten() for p in parameters]).tolist() == pytest.approx(
        [0.2098, -0.1898, 0.06, 0.06, 2]
    )


def test_muon_matches_pytorchs():
    ours = [torch.randn(shape, requires_grad=True) for shape in ((40, 90), (40, 90), (90, 40))]
    start, theirs = ([matrix.detach().clone() for matrix in ours] for _ in range(2))
    optimizers = Muon(ours, [], 0.1, 0.2), torch.optim.Muon(theirs, 0.1, 0.2, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn(a.shape)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert all((a - b).norm() < 0.03 * (b - first).norm() for a, b, first in zip(ours, theirs, start, strict=True))


def test_the_balancer_changes_only_gradients():
    x = torch.tensor([[-1, 1, 0.1, 200], [-1, -1, -0.1, -200]], requires_grad=True)
    (y := _Balance.apply(x, Balancer())).sum().backward()
    assert torch.equal(x, y)
    torch.testing.assert_close(x.grad, 1 - 0.04 * torch.tensor([[1.0, 0, 1, -1], [1, 0, -1, 1]]))


def test_augmentations(speech):
    random, features = np.random.default_rng(0), torch.randn(500, 80)
    added = with_noise(speech, random.normal(size=999), 15) - speech
    assert 20 * np.log10(np.linalg.norm(speech) / np.linalg.norm(added)) == pytest.approx(15, abs=0.01)
    masked = [(spec_augment(features, Data(time_warp=0), random) != features).all(1).float().mean() for _ in range(50)]
    assert np.mean(masked) > 0.05 and max(masked) <= 0.15
    assert spec_augment(features, Data(), random).shape == features.shape
    voices = [in_another_voice(torch.ones(100, 40), Data(stretch=0.5, band_warp=0.1), 80, random) for _ in range(50)]
    assert min(map(len, voices)) == 80 and 140 < max(map(len, voices)) <= 150 and torch.cat(voices).std() < 1e-5


class Indexed:
    def __init__(self, count):
        self.index = np.stack([np.arange(count), np.random.default_rng(count).integers(500, 15_000, count)], 1)


def test_an_epoch_has_each_clip_once_and_other_corpora_come_by_their_weight():
    stream = plans([Indexed(3000), Indexed(30)], Data(batch_seconds=60, weights=(1, 3)), 1, 0)
    epoch = list(itertools.takewhile(lambda plan: plan.epoch < 1, stream))
    assert sorted(np.concatenate([plan.rows[:, 0] for plan in epoch if plan.corpus == 0])) == list(range(3000))
    assert np.mean([plan.corpus for plan in epoch]) == pytest.approx(0.75, abs=0.03)
    assert max(plan.rows[:, 1].sum() for plan in epoch) < 66_000


@pytest.mark.slow
@pytest.mark.parametrize("name", FROM_SCRATCH)
def test_each_published_size_builds_and_takes_a_step(name):
    recipe = read_recipe(name, "base")
    learner = Learner(native.build(native.ModelConfig(recipe.encoder, recipe.head, 500)), recipe, 1)
    before, optimizer = learner.weights(), make_optimizer(learner, recipe.optimizer)
    batch = Batch(
        torch.randn(150, 80), Packing((90, 60)), torch.tensor([[5, 6], [0, 0]]), torch.tensor([2, 0]), 1, 0, 0, 0, 1
    )
    learner(batch, 0.5).backward()
    optimizer.step()
    after = learner.weights()
    assert all(tensor.isfinite().all() for tensor in after.values())
    assert np.mean([torch.equal(before[key], after[key]) for key in before]) < 0.05
    for size in ("small", "large"):
        with torch.device("meta"):
            recipe = read_recipe(name, size)
            native.build(native.ModelConfig(recipe.encoder, recipe.head, 500))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("optimiser.rate=1", "try optimizer.rate"),
        ("kind=ctc", "try encoder.kind or head.kind"),
        ("rate=fast", "takes float"),
        ("dropout=10", "from 0 to 1"),
        ("epochs=0", "positive"),
        ("schedule=warm", "one of noam"),
        ("heads=7", "even multiple"),
        ("epochs", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(change, cause):
    with pytest.raises(harken.UsageError, match=cause):
        read_recipe("conformer-ctc", "tiny", [change])


def test_a_recipe_file_extends_another(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "tdnn-lstm"\n[run]\nepochs = 3\n[tiny.data]\nspeeds = [1]\n')
    recipe = read_recipe(str(tmp_path / "mine.toml"), "tiny", ["drop-epochs=4,8", "separate_heads=True"])
    assert (recipe.encoder.kind, recipe.run.epochs, recipe.data.speeds) == ("tdnn-lstm", 3, (1.0,))
    assert (recipe.optimizer.drop_epochs, recipe.data.separate_heads) == ((4, 8), True)


def test_settings_table_lists_exactly_the_settings_of_each_section():
    table = (Path(__file__).parents[1] / "docs/recipes.md").read_text().partition("## Settings")[2]
    documented = set()
    section = None
    for section_cell, settings_cell in re.findall(r"^\|([^|]*)\|( `[^|]*)\|", table, re.M):
        section = section_cell.strip(" `") or section
        documented |= {f"{section}.{name}" for name in re.findall(r"`(\w+)`", settings_cell)}
    assert documented == set(as_settings(read_recipe("conformer-ctc", "base")))


def strongest(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)


@pytest.mark.parametrize("length", [512, 32_000])
@pytest.mark.parametrize("tempo", [0.5, 0.8, 1.1, 2])
def test_a_tempo_keeps_pitch_and_level(length, tempo):
    changed = augment.at_tempo(np.sin(2 * np.pi * 440 * np.arange(length) / 16000, dtype=np.float32), tempo)
    assert len(changed) == round(length / tempo) and strongest(changed) == pytest.approx(440, abs=32_000 / length)
    assert length < 1000 or changed.std() == pytest.approx(0.5**0.5, rel=0.02)


def test_a_pitch_shift_keeps_the_length_and_aliasing_folds_high_tones():
    low, high = (np.sin(2 * np.pi * hertz * np.arange(32_000) / 16000, dtype=np.float32) for hertz in (440, 7000))
    lower = augment.at_pitch(low, -1)
    assert abs(len(lower) - len(low)) < 3 and strongest(lower) == pytest.approx(415.3, abs=1)
    assert strongest(augment.aliased(high, 8000)) == pytest.approx(1000, abs=1)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("examples/recipes/*.toml")), ids=lambda p: p.stem
)
def test_an_example_keeps_its_own_settings_whatever_the_family(path):
    wanted = {
        f"{s}.{k}": v for s, own in tomllib.loads(path.read_text()).items() if s != "extends" for k, v in own.items()
    }
    for family in ("wav2vec2", "whisper"):
        assert json.loads(json.dumps(as_settings(read_recipe(str(path), "base", (), family)))).items() >= wanted.items()


@pytest.mark.parametrize(("error_rates", "expected_step"), [([50, 50, 50], 0), ([50, 40, 40], 2), ([50, 40, 45], 1)])
def test_best_validation_tie_prefers_start_then_latest(error_rates, expected_step):
    history = [Validation(step, step, 0, 0, error_rate) for step, error_rate in enumerate(error_rates)]
    assert State(history=history).best.step == expected_step
