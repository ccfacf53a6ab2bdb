"""Models of harken's own kind, tiny and random."""

import torch

from harken.models import native
from harken.training.recipe import Units
from harken.training.recipe_files import read_recipe
from harken.training.units import learn_units
from support.tiny import randomise


def make_native(folder, recipe, *changes):
    torch.manual_seed(0)
    settings = read_recipe(recipe, "tiny", ["layers=2", *changes])
    tokenizer = learn_units(lambda: ["the cat sat on the mat"], Units("characters"), False)
    config = native.ModelConfig(settings.encoder, settings.head, tokenizer.get_vocab_size())
    weights = randomise(native.build(config)).state_dict()
    if settings.head.durations:  # transformers' search would stall on one frame.
        weights["head.joiner.bias"][config.vocabulary] -= 8
    native.write(folder, config, weights, tokenizer.to_str())
    return folder
