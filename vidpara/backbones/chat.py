"""Conversations with a chat model, and running one on this machine through transformers."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import regex
import torch
from torch import Tensor

from vidpara.backbones import loading
from vidpara.errors import DataError, ModelError, warn
from vidpara.records import Image
from vidpara.runtime import Runtime
from vidpara.text.cleanup import bare_answer, is_refusal

_CONTROL_TOKEN = regex.compile(r"<(?=\S)|\[(?=/?[A-Z_]+\])")  # The opening of <|im_end|>, </s> or [INST].


class Message(NamedTuple):
    """One turn of a conversation, by the ``"user"`` or the ``"assistant"``: a text, or texts and frames in order."""

    role: str
    content: "str | Sequence[str | Image]"


class Answer(NamedTuple):
    """A model's text, and whether it ended before the token limit."""

    text: str
    finished: bool


class AnswerFormat(NamedTuple):
    """The JSON that an answer must be: as a schema for a server, and as a regular expression for a local model."""

    schema: dict[str, Any]
    pattern: str


class LocalChat:
    """A model with a chat template, on this machine. It answers greedily, as `ChatServer` does.

    Args:
        name: The model's name, for messages.
        model: A transformers model that generates.
        processor: Its processor, or its tokenizer if it reads only text.
    """

    def __init__(self, name: str, model: Any, processor: Any) -> None:
        self.name, self.model, self.processor = name, model, processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.end_ids = end_token_ids(model, processor)

    @torch.inference_mode()
    def chat(self, messages: Sequence[Message], max_tokens: int, answer_format: AnswerFormat | None = None) -> Answer:
        """Continue a conversation with at most `max_tokens` tokens, in the `answer_format` if there is one."""
        inputs = self._inputs([messages])
        processors = [self._constraint(answer_format.pattern, inputs["input_ids"].shape[1])] if answer_format else []
        return check_refusals(self.name, self._generate(inputs, max_tokens, logits_processor=processors))[0]

    def _inputs(self, chats: Sequence[Sequence[Message]]) -> Any:
        prompts = [render(self.processor, chat) for chat in chats]
        return self.tokenizer(prompts, add_special_tokens=False, return_tensors="pt").to(self.model.device)

    def _generate(self, inputs: Mapping[str, Tensor], max_tokens: int, **options: Any) -> list[Answer]:
        options |= {"do_sample": False, "num_beams": 1, "max_new_tokens": max_tokens}
        if self.processor.chat_template:  # The others, such as BLIP, pass their own end token.
            options["eos_token_id"] = self.end_ids
        tokens = self.model.generate(**inputs, **options).cpu()
        if "input_ids" in inputs and not self.model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        ends, answers = {*self.end_ids, *self.tokenizer.all_special_ids}, []
        for row in tokens.tolist():
            finished = len(row) < max_tokens or row[-1] in ends
            written = [token for token in row if token not in self.end_ids]
            text = self.tokenizer.decode(written, skip_special_tokens=True)
            answers.append(read_reply(self.name, text, finished, max_tokens))
        return answers

    def _constraint(self, pattern: str, prompt_length: int) -> Callable[[Tensor, Tensor], Tensor]:
        """Build a logits processor that leaves the likeliest token with which the answer can still match `pattern`."""
        compiled, control, size = regex.compile(pattern), set(self.tokenizer.added_tokens_decoder), len(self.tokenizer)

        def choose(written: list[int], scores: Tensor) -> int:
            if not compiled.fullmatch(self.tokenizer.decode(written)):
                for token in scores[:size].argsort(descending=True).tolist():
                    text = self.tokenizer.decode([*written, token])
                    if token not in control and compiled.fullmatch(text, partial=True):
                        return token
            return self.end_ids[0]

        def process(input_ids: Tensor, scores: Tensor) -> Tensor:
            allowed = torch.full_like(scores, -torch.inf)
            allowed[0, choose(input_ids[0, prompt_length:].tolist(), scores[0])] = 0.0
            return allowed

        return process


def load_chat(name: str, runtime: Runtime) -> LocalChat:
    """Load a causal language model that has a chat template, by hub id or folder."""
    tokenizer = loading.load("AutoTokenizer", name)
    if not tokenizer.chat_template:
        raise ModelError(f"{name}: it has no chat template. Give an instruction-tuned chat model.")
    return LocalChat(name, loading.load_frozen("AutoModelForCausalLM", name, runtime, runtime.device_map), tokenizer)


def quoted(text: str) -> str:
    """Quote text from a video on one line, so that it can pass neither for instructions nor for a turn of the chat."""
    return json.dumps(_CONTROL_TOKEN.sub(r"\g<0> ", text), ensure_ascii=False)


def read_reply(name: str, reply: str, finished: bool, max_tokens: int) -> Answer:
    """Return the answer in a model's `reply`. If its reasoning left no room for one, raise."""
    if not (text := bare_answer(reply, finished)) and not finished:
        raise DataError(
            f"{name} used all {max_tokens} tokens before it answered. "
            "Raise max_tokens=, or choose a model whose thinking can be turned off."
        )
    return Answer(text, finished)


def check_refusals(name: str, answers: list[Answer]) -> list[Answer]:
    """Return a model's `answers` about one video, with any refusal emptied. If it gave none at all, raise."""
    if answers and not any(text.strip(".… ") for text, _ in answers):
        raise DataError(f"{name} gave an empty reply. Try again, or try another prompt or model.")
    if refusals := [text for text, _ in answers if is_refusal(text)]:
        words = " ".join(refusals[0].split())[:200].rstrip(".")
        if len(refusals) == len(answers):
            raise DataError(f"{name} refused to answer ({words}). Try another prompt or model.")
        warn(f"{name} refused {len(refusals)} of {len(answers)} questions ({words}), so those have no caption.")
    return [answer._replace(text="") if is_refusal(answer.text) else answer for answer in answers]


def render(processor: Any, messages: Sequence[Message]) -> str:
    """Apply a chat template up to where the answer begins, with thinking off. Frames become their placeholders."""
    tokenizer = getattr(processor, "tokenizer", processor)
    control = [token for token in tokenizer.get_added_vocab() if len(token.strip()) > 1 and not token.isalnum()]

    def escaped(text: str) -> str:  # "<image>" in a prompt or a transcript is text, not a place for a frame.
        for token in control:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text

    def parts(content: "str | Sequence[str | Image]") -> Any:
        if isinstance(content, str):
            return escaped(content) if processor is tokenizer else parts([content])
        return [{"type": "text", "text": escaped(p)} if isinstance(p, str) else {"type": "image"} for p in content]

    conversation = [{"role": role, "content": parts(content)} for role, content in messages]
    switch = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
    prompt = processor.apply_chat_template(conversation, tokenize=False, add_generation_prompt=True, **switch)
    return prompt + "\n</think>\n\n" if prompt.rstrip().endswith("<think>") else prompt  # That model has no switch.


def end_token_ids(model: Any, processor: Any) -> list[int]:
    """List the tokens that end an answer. The first is the one with which the chat template closes a turn.

    Qwen3.5's configuration names only the end of a document, which a chat model does not write.
    """
    tokenizer = getattr(processor, "tokenizer", processor)
    configured = model.generation_config.eos_token_id
    ends = [*(configured if isinstance(configured, list) else [configured]), tokenizer.eos_token_id]
    if processor.chat_template:
        chat = render(processor, [Message("user", "Hello."), Message("assistant", "ANSWER"), Message("user", "Hello.")])
        following = tokenizer.encode(chat.partition("ANSWER")[2].lstrip(), add_special_tokens=False)
        ends[:0] = [token for token in following[:1] if token in tokenizer.added_tokens_decoder]
    return [token for token in dict.fromkeys(ends) if token is not None]
