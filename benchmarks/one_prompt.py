"""The zero-shot baseline: a whole video and one prompt, through the model's own video processor."""

from pathlib import Path

import numpy as np
import torch
from transformers.video_utils import VideoMetadata

from vidpara.backbones import loading
from vidpara.runtime import Runtime
from vidpara.video.reader import VideoReader

PROMPT = "Describe what happens in this video in a few sentences."
MAX_FRAMES, MAX_TOKENS = 6, 64


class OnePrompt:
    """Shows the model six evenly spaced frames, at its own resolution."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.model = loading.load_frozen("AutoModelForImageTextToText", name, runtime)
        self.processor = loading.load("AutoProcessor", name)

    @torch.inference_mode()
    def __call__(self, path: Path) -> str:
        reader = VideoReader(path)
        duration = reader.measure_duration()
        step = max(1.0, duration / MAX_FRAMES)
        frames = np.stack([frame.image for frame in reader.sample(step)])
        indices = list(range(len(frames)))
        metadata = VideoMetadata(total_num_frames=len(frames), fps=1 / step, duration=duration, frames_indices=indices)
        content = [{"type": "video"}, {"type": "text", "text": PROMPT}]
        chat = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self.processor(
            text=[chat], videos=[[frames]], video_metadata=[metadata], do_sample_frames=False, return_tensors="pt"
        ).to(self.model.device, self.model.dtype)
        tokens = self.model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return self.processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()
