"""Running a chat model on this machine, through transformers."""

import torch

from vidpara.backbones import loading
from vidpara.backbones.server import Chat, strip_reasoning
from vidpara.errors import ModelError
from vidpara.runtime import Runtime


class LocalChat:
    """A causal language model with a chat template. It answers as `ChatServer.chat` does.

    Args:
        name: Its id on the Hugging Face hub, or its folder.
        runtime: The device and precision.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self.runtime = name, runtime
        self.tokenizer = loading.load("AutoTokenizer", name)
        if not self.tokenizer.chat_template:
            raise ModelError(f"{name}: it has no chat template. Give an instruction-tuned chat model.")
        self.model = loading.load_frozen("AutoModelForCausalLM", name, runtime)

    @torch.inference_mode()
    def chat(self, messages: Chat, max_tokens: int) -> tuple[str, bool]:
        """Continue a conversation greedily.

        Args:
            messages: The conversation so far, as ``{"role": ..., "content": ...}`` dicts.
            max_tokens: The longest answer.

        Returns:
            The answer, and whether it ended before the token limit.
        """
        inputs = self.tokenizer.apply_chat_template(
            list(messages), add_generation_prompt=True, enable_thinking=False, return_dict=True, return_tensors="pt"
        ).to(self.runtime.device)
        output = self.model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        answer = output[0, inputs["input_ids"].shape[1] :]
        text = self.tokenizer.decode(answer, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return strip_reasoning(text), len(answer) < max_tokens
