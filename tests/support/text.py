"""A tiny random BERT, and a language in which the words say where the marks go."""

import random

import torch
import transformers

WORDS = ["আমি", "ভাত", "তুমি", "জল", "তবে", "খাই", "কি"]


def make_bert(folder):
    torch.manual_seed(0)
    vocabulary = {piece: token for token, piece in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    sizes = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    return folder


def sentences(count, seed):
    draw = random.Random(seed)
    return [
        " ".join([*draw.choices([*WORDS[:4], "তবে,"], k=draw.randint(1, 6)), draw.choice(["খাই।", "কি?"])])
        for _ in range(count)
    ]
