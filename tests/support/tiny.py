"""Tiny random checkpoints, and transformers as the oracle for them and for published ones."""

import functools
import json
import string

import tokenizers
import torch
import transformers

FAMILIES = ("ctc", "rnnt", "tdt", "wav2vec2", "xlsr", "whisper")
PIECES = ["<unk>", *string.ascii_lowercase, *(f"▁{letter}" for letter in string.ascii_lowercase), "<blank>"]
THAI = ["|", *"กขคงจดตนบปมยรลวสหอะัาิีุูเแ่้", "[UNK]", "[PAD]"]
SPECIAL = "endoftext startoftranscript en th translate transcribe startoflm startofprev nospeech notimestamps"
STEPS = 24  # Tokens of an attention head that are compared.


def randomise(model):
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, 1.5 * tensor[0].numel() ** -0.5)
        elif tensor.is_floating_point():
            tensor.uniform_(-0.2, 0.2).add_(name.endswith(("weight", "running_var")))
    return model


def make_checkpoint(family, folder, seed=0):
    torch.manual_seed(seed)
    {"whisper": make_whisper, "wav2vec2": make_wav2vec2, "xlsr": make_wav2vec2}.get(family, make_parakeet)(
        family, folder
    )
    return folder


def make_whisper(_, folder):
    """In shards, and with the older tokenizer files."""
    special = {f"<|{name}|>": 256 + i for i, name in enumerate(SPECIAL.split())}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 100}
    sizes = {f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in sizes.items()}
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256) | {"decoder_start_token_id": 257}
    config = transformers.WhisperConfig(vocab_size=266, d_model=72, begin_suppress_tokens=None, **sizes, **ids)
    randomise(transformers.WhisperForConditionalGeneration(config)).save_pretrained(folder, max_shard_size="500KB")
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(alphabet)}))
    (folder / "added_tokens.json").write_text(json.dumps(special))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def make_wav2vec2(family, folder):
    """`xlsr` is laid out as airesearch/wav2vec2-large-xlsr-53-th is, down to its pickled weights and their names."""
    layout = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True} if family == "xlsr" else {}
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 100}
    config = transformers.Wav2Vec2Config(
        vocab_size=len(THAI),
        pad_token_id=len(THAI) - 1,
        conv_dim=[40] * 7,
        num_conv_pos_embedding_groups=4,
        **sizes,
        **layout,
    )
    model = randomise(transformers.Wav2Vec2ForCTC(config))
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(THAI)}))
    transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", unk_token="[UNK]", pad_token="[PAD]").save_pretrained(
        folder
    )
    if family == "xlsr":
        (folder / "model.safetensors").unlink()
        old = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
        state = {
            functools.reduce(lambda n, pair: n.replace(*pair), old.items(), n): t for n, t in model.state_dict().items()
        }
        torch.save(state, folder / "pytorch_model.bin")


def make_parakeet(family, folder):
    plain = family == "tdt"  # Published models differ in these ways.
    encoder = {
        "hidden_size": 88,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 176,
        "subsampling_conv_channels": 24,
        "num_mel_bins": 128 if plain else 80,
        **dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), not plain),
    }
    common, blank = {"encoder_config": encoder, "vocab_size": len(PIECES)}, len(PIECES) - 1
    if family == "ctc":
        model = transformers.ParakeetForCTC(transformers.ParakeetCTCConfig(pad_token_id=blank, **common))
    else:
        kind = getattr(transformers, f"ParakeetFor{family.upper()}")
        model = kind(kind.config_class(blank_token_id=blank, pad_token_id=blank, decoder_hidden_size=40, **common))
        model.generation_config.decoder_start_token_id = blank
        model.generation_config.suppress_tokens = list(range(len(PIECES), model.joint.head.out_features)) or None
    randomise(model)
    if family != "ctc":
        model.joint.head.bias.data[blank] += 1.5 if family == "rnnt" else 0.5
        # transformers' TDT search has no limit on tokens at one frame, so a random model must not stall there.
        model.joint.head.bias.data[blank + 1 : blank + 2] -= 8
    model.save_pretrained(folder)
    transformers.ParakeetFeatureExtractor(feature_size=encoder["num_mel_bins"]).save_pretrained(folder)
    vocabulary = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(PIECES)}, []))
    vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    vocabulary.save(str(folder / "tokenizer.json"))


@torch.inference_mode()
def oracle(folder, clips, prefix=None):
    """Each clip's (frames, width) encoder output, its greedy token ids, and any logits that it chose them from."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, config.architectures[0]).from_pretrained(folder, dtype=torch.float32).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    for clip in clips:
        inputs = extractor(clip, sampling_rate=16000, return_tensors="pt")
        if config.model_type == "whisper":
            yield whisper_oracle(model, inputs.input_features, prefix)
            continue
        if config.model_type == "wav2vec2":
            logits = model(inputs.input_values).logits[0]
            ids = logits.argmax(1).unique_consecutive()
            yield model.wav2vec2(inputs.input_values)[0][0], ids[ids != config.pad_token_id].tolist(), logits
            continue
        encoded = model.encoder(**inputs)
        frames = encoded.last_hidden_state[0, encoded.attention_mask[0].bool()]
        if config.model_type == "parakeet_ctc":
            ids, blank = model(**inputs).logits[0, : len(frames)].argmax(1).unique_consecutive(), config.pad_token_id
        else:
            ids, blank = model.generate(**inputs, max_new_tokens=11 * len(frames)).sequences[0], config.blank_token_id
        yield frames, ids[ids != blank].tolist(), None


def whisper_oracle(model, features, prefix):
    encoded, settings = model.model.encoder(features), model.generation_config
    if hasattr(settings, "lang_to_id"):
        ids = model.generate(features, language="en", task="transcribe", max_new_tokens=STEPS)[0].tolist()
    else:  # Whisper's own `generate` needs a published model's settings.
        start, never = torch.tensor([prefix]), list(range(257, 266))
        ids = transformers.GenerationMixin.generate(
            model, features, decoder_input_ids=start, max_new_tokens=STEPS, suppress_tokens=never
        )[0, len(prefix) :].tolist()
    ids = [token for token in ids if token != settings.eos_token_id]
    logits = model(encoder_outputs=encoded, decoder_input_ids=torch.tensor([prefix + ids])).logits[0]
    return encoded[0][0], ids, logits
