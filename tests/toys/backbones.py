"""Tiny transformers models, built here so that most tests need no download."""


def image_encoder(folder):
    import torch
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    ViTModel(ViTConfig(image_size=16, patch_size=8, **sizes), add_pooling_layer=False).save_pretrained(folder)
    ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return str(folder)


def text_encoder(folder, words, positions=32):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(words))]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=positions, **sizes)).save_pretrained(folder)
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    return str(folder)


CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message['role'] }}:"
    "{% for part in message['content'] %}{{ part['text'] if part['type'] == 'text' else IMAGE }}{% endfor %}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def byte_tokenizer(texts=(), **special):
    """A byte-level tokenizer, which reads any text and has a token for each word of `texts`. It adds a BOS."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokens, alphabet = ["<pad>", "<bos>", "<eos>", *special.values()], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=tokens, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([f" {text}" for text in texts], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        bos_token="<bos>",
        eos_token="<eos>",
        extra_special_tokens=special,
    )


def language_config(tokenizer, **more):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return TINY | ids | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 16} | more


def smolvlm(folder, texts=(), side=32):
    """A SmolVLM that sees `side` pixels, as four tokens a frame. `resolution` may be that, or half of it."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    tokenizer = byte_tokenizer(
        texts, image_token="<image>", fake_image_token="<fake_token_around_image>", global_image_token="<global-img>"
    )
    config = hf.SmolVLMConfig(
        vision_config=TINY | {"image_size": side, "patch_size": side // 4, "initializer_range": 0.2},
        text_config=language_config(tokenizer, model_type="llama", initializer_range=0.2),
        image_token_id=tokenizer.image_token_id,
        pad_token_id=0,
        scale_factor=2,
    )
    model = hf.SmolVLMForConditionalGeneration(config)
    model.generation_config.eos_token_id = 2
    model.save_pretrained(folder)
    images = hf.SmolVLMImageProcessor(size={"longest_edge": 2 * side}, max_image_size={"longest_edge": side})
    template = CHAT_TEMPLATE.replace("IMAGE", "'<image>'")
    hf.SmolVLMProcessor(images, tokenizer, hf.SmolVLMVideoProcessor(), 4, template).save_pretrained(folder)
    return str(folder)


def _save_vlm(folder, model, processor):
    model.generation_config.update(pad_token_id=0, eos_token_id=2)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


_VISION = TINY | {"image_size": 16, "patch_size": 8}
_SIZE = {"height": 16, "width": 16}


def llava(folder, texts=()):
    import transformers as hf

    tokenizer = byte_tokenizer(texts, image_token="<image>")
    config = hf.LlavaConfig(
        vision_config=_VISION | {"model_type": "siglip_vision_model"},
        text_config=language_config(tokenizer, model_type="llama", initializer_range=0.2),
        image_token_index=tokenizer.image_token_id,
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )
    template = CHAT_TEMPLATE.replace("IMAGE", "'<image>'").replace("{{ bos_token }}", "")
    processor = hf.LlavaProcessor(hf.SiglipImageProcessor(size=_SIZE), tokenizer, 8, "full", template)
    return _save_vlm(folder, hf.LlavaForConditionalGeneration(config), processor)


def gemma3(folder, texts=()):
    import transformers as hf

    tokenizer = byte_tokenizer(texts, image_token="<image>", boi_token="<boi>", eoi_token="<eoi>")
    config = hf.Gemma3Config(
        vision_config=_VISION,
        text_config=language_config(tokenizer),
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    template = CHAT_TEMPLATE.replace("IMAGE", "'<boi>'")
    processor = hf.Gemma3Processor(hf.Gemma3ImageProcessor(size=_SIZE), tokenizer, template, image_seq_length=4)
    return _save_vlm(folder, hf.Gemma3ForConditionalGeneration(config), processor)


def paligemma(folder, texts=()):
    import transformers as hf

    tokenizer = byte_tokenizer(texts, image_token="<image>")
    processor = hf.PaliGemmaProcessor(hf.SiglipImageProcessor(size=_SIZE, image_seq_length=4), tokenizer)
    config = hf.PaliGemmaConfig(
        vision_config=_VISION,
        text_config=language_config(processor.tokenizer),
        image_token_index=tokenizer.image_token_id,
        projection_dim=32,
        hidden_size=32,
    )
    return _save_vlm(folder, hf.PaliGemmaForConditionalGeneration(config), processor)


def blip(folder, texts=()):
    import transformers as hf

    tokenizer = byte_tokenizer(texts)
    text = TINY | {"vocab_size": len(tokenizer), "bos_token_id": 1, "sep_token_id": 2}
    model = hf.BlipForConditionalGeneration(hf.BlipConfig(vision_config=_VISION, text_config=text))
    return _save_vlm(folder, model, hf.BlipProcessor(hf.BlipImageProcessor(size=_SIZE), tokenizer))


def florence2(folder, texts=()):
    import transformers as hf

    tokenizer = byte_tokenizer(texts, image_token="<image>")
    stage = {"depths": 1, "patch_size": 8, "patch_stride": 8, "patch_padding": 0, "patch_prenorm": False}
    stage |= {"embed_dim": 16, "num_heads": 2, "num_groups": 2}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = hf.Florence2Config(
        vision_config={name: [value] for name, value in stage.items()} | {"projection_dim": 32, "window_size": 2},
        text_config={f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        | {"vocab_size": len(tokenizer), "d_model": 32, "pad_token_id": 0, "bos_token_id": 1},
        image_token_id=tokenizer.image_token_id,
    )
    images = hf.CLIPImageProcessor(size=_SIZE, do_center_crop=False, image_seq_length=5)
    return _save_vlm(folder, hf.Florence2ForConditionalGeneration(config), hf.Florence2Processor(images, tokenizer))


def chatml(image, generation_prompt=""):
    """A chat template in the layout of the Qwen family, whose tokenizer InternVL and LLaVA-OneVision use too."""
    return (
        "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{% if message['content'] is string %}"
        "{{ message['content'] }}{% else %}{% for part in message['content'] %}"
        f"{{{{ part['text'] if part['type'] == 'text' else '{image}' }}}}"
        "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{generation_prompt}{{% endif %}}"
    )


_TURNS = {"start_turn_token": "<|im_start|>", "end_turn_token": "<|im_end|>"}


def qwen3_5(folder, texts=()):
    """As the real one, it thinks unless told not to, and its configuration does not name the end of a turn."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    marks = {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
    marks |= {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    tokenizer = byte_tokenizer(texts, **_TURNS, **marks)
    tokenizer.add_tokens(["<think>", "</think>"])
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
    config = hf.Qwen3_5Config(
        text_config=language_config(tokenizer, layer_types=["full_attention"], rope_parameters=rope)
        | {"initializer_range": 0.2},
        vision_config={"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
        | {"num_position_embeddings": 16, "initializer_range": 0.2},
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in marks.items()},
    )
    thinking = "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\n' }}"
    template = chatml("<|vision_start|><|image_pad|><|vision_end|>", thinking)
    images = hf.Qwen2VLImageProcessor(size={"shortest_edge": 32**2, "longest_edge": 4096**2}, patch_size=16)
    processor = hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), template)
    return _save_vlm(folder, hf.Qwen3_5ForConditionalGeneration(config), processor)


def internvl(folder, texts=()):
    """One token a tile, and up to 12 tiles a frame."""
    import transformers as hf

    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    tokenizer = byte_tokenizer(texts, context_image_token="<IMG_CONTEXT>", **marks, **_TURNS)
    config = hf.InternVLConfig(
        vision_config=_VISION,
        text_config=language_config(tokenizer, model_type="qwen2"),
        image_token_id=tokenizer.context_image_token_id,
    )
    images, videos = hf.GotOcr2ImageProcessor(size=_SIZE), hf.InternVLVideoProcessor()
    processor = hf.InternVLProcessor(images, tokenizer, videos, 1, chatml("<IMG_CONTEXT>"))
    return _save_vlm(folder, hf.InternVLForConditionalGeneration(config), processor)


def llava_onevision(folder, texts=()):
    """Four tokens a tile. A lone frame gets a grid of up to 6 by 6 tiles more."""
    import transformers as hf

    tokenizer = byte_tokenizer(texts, image_token="<image>", video_token="<video>", **_TURNS)
    grids = [[16 * rows, 16 * columns] for rows in range(1, 7) for columns in range(1, 7)]
    config = hf.LlavaOnevisionConfig(
        vision_config=_VISION | {"model_type": "siglip_vision_model"},
        text_config=language_config(tokenizer, model_type="qwen2"),
        image_token_index=tokenizer.image_token_id,
        image_grid_pinpoints=grids,
    )
    images = hf.LlavaOnevisionImageProcessor(size=_SIZE, image_grid_pinpoints=grids)
    videos = hf.LlavaOnevisionVideoProcessor()
    processor = hf.LlavaOnevisionProcessor(images, tokenizer, videos, 4, "full", chatml("<image>"))
    return _save_vlm(folder, hf.LlavaOnevisionForConditionalGeneration(config), processor)
