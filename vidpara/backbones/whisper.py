"""Speech recognition with Whisper, through transformers, over a stream of any length.

transformers' own long-form decoding needs the whole recording in memory, and lets the model invent words for
silence and music. This module slides one window over the stream, and keeps only what Whisper is sure that it heard.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vidpara.backbones import loading
from vidpara.errors import ModelError, SettingError
from vidpara.records import Caption
from vidpara.runtime import Runtime
from vidpara.video.audio import RATE, Samples

TICK = RATE // 50  # Samples to one timestamp token: 20 ms.
WINDOW_TICKS = 1500  # The 30 s that Whisper hears at once.
EDGE_TICKS = 50  # A segment that ends this near the end of a window may be cut mid-word.
OVERLAP_TICKS = 250  # The end of a window without speech is heard again, since a few words there are easily missed.
LEAD_TICKS = 10  # Silence that is left before the first sound.
SILENCE = 10 ** (-60 / 20)  # The RMS level of -60 dBFS.

# The thresholds of Radford et al. (2022), section 4.5. Here each one rejects text by itself.
MAX_NO_SPEECH = 0.6
MIN_LOG_PROBABILITY = -1.0
# What Whisper invents, be it "Thank you." or a loop, it finds as likely in silence. large-v3-turbo needs this test,
# since its no-speech probability is always near zero.
MIN_EVIDENCE = 1.0

_SOUND_MARKS = re.compile(r"[\[\]()*♪♫♬]")
_NOT_SPOKEN = re.compile(r"\[[^\]]*\]?|\([^)]*\)?|\*[^*]*\*?|[♪♫♬]+[^♪♫♬]*[♪♫♬]*")  # Sound labels, and lyrics.


class Utterance(NamedTuple):
    """Text between two timestamps, in ticks from the start of its window. `end` is None if the text was cut off."""

    start: int
    end: int | None
    text: str
    log_probability: float  # The mean over its tokens.
    evidence: float  # By how much that exceeds their mean log-probability given silence.


class Whisper:
    """A Whisper model that transcribes a stream of samples.

    Args:
        name: Its id on the Hugging Face hub, or its folder.
        runtime: The device and precision.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        if (kind := loading.load("AutoConfig", name).model_type) != "whisper":
            raise ModelError(f"{name}: a {kind} model, not Whisper. Give one such as openai/whisper-base.")
        self.name, self.runtime = name, runtime
        self.model = loading.load_frozen("AutoModelForSpeechSeq2Seq", name, runtime)
        self.processor = loading.load("AutoProcessor", name)
        self.tokens = self.model.generation_config
        if getattr(self.tokens, "no_timestamps_token_id", None) is None:
            raise ModelError(f"{name}: its generation_config.json names no timestamp tokens. Give another model.")
        self.first_timestamp = self.tokens.no_timestamps_token_id + 1
        self.no_speech_token = self.tokens.no_timestamps_token_id - 1
        # Whisper labels other sounds, as in "[Music]". The usual settings forbid that, so it writes words instead.
        suppressed = [token for token in self.tokens.suppress_tokens or [] if token < self.tokens.eos_token_id]
        self.suppressed = [token for token in suppressed if not self._may_mark_a_sound(token)]
        self.suppressed += range(self.tokens.eos_token_id + 1, self.first_timestamp)

    def transcribe(self, blocks: Iterable[Samples], language: str | None = None) -> Iterator[Caption]:
        """Yield timed segments of speech, which need not be whole sentences.

        Args:
            blocks: Consecutive 16 kHz mono samples. At most one window and one block are held at a time.
            language: The spoken language's code or English name. By default it is detected in each window.
        """
        language_tokens = self._language_tokens(language)
        blocks, buffer, position = iter(blocks), np.zeros(0, np.float32), 0
        while len(buffer := _filled(buffer, blocks, WINDOW_TICKS * TICK + 1)) >= TICK:
            window = buffer[: WINDOW_TICKS * TICK]
            audible = audible_ticks(window)
            used = int(audible.argmax()) - LEAD_TICKS if audible.any() else len(audible)
            if used <= 0:
                utterances = self._recognize(window, language_tokens)
                utterances, used = complete_part(utterances, len(audible), is_last=len(buffer) == len(window))
                for start, end, text in credible_speech(utterances, audible):
                    yield Caption(text, start=(position + start) * TICK / RATE, end=(position + end) * TICK / RATE)
            buffer, position = buffer[used * TICK :], position + used

    @torch.inference_mode()
    def _recognize(self, window: Samples, language_tokens: list[int]) -> list[Utterance]:
        encoded = self._encode(window)
        prompt = [self.tokens.decoder_start_token_id]
        first = self._logits(encoded, prompt)[0]
        if first.softmax(-1)[self.no_speech_token] > MAX_NO_SPEECH:
            return []
        task = {}
        if language_tokens:
            language = language_tokens[int(first[language_tokens].argmax())]
            task = {"language": self.processor.tokenizer.convert_ids_to_tokens(language), "task": "transcribe"}
        with loading.quiet():
            output = self.model.generate(
                encoder_outputs=encoded,
                **task,
                return_timestamps=True,
                force_unique_generate_call=True,
                suppress_tokens=self.suppressed,
                max_new_tokens=self.model.config.max_target_positions // 2,  # As in Whisper's own decoding.
            )
        tokens = output[0].tolist()
        heard, unheard = (self._log_probabilities(sound, tokens) for sound in (encoded, self._silence))
        start = next((index for index, token in enumerate(tokens) if token >= self.first_timestamp), len(tokens))
        return self._split(list(zip(tokens[1:], heard, unheard, strict=True))[start - 1 :])

    def _encode(self, window: Samples) -> Any:
        features = self.processor.feature_extractor(window, sampling_rate=RATE, return_tensors="pt").input_features
        return self.model.get_encoder()(features.to(self.runtime.device, self.runtime.dtype))

    @cached_property
    def _silence(self) -> Any:
        return self._encode(np.zeros(RATE, np.float32))

    def _logits(self, encoded: Any, tokens: list[int]) -> torch.Tensor:
        """Return the logits that follow each of the `tokens`, as ``(tokens, vocabulary)``."""
        ids = torch.tensor([tokens], device=self.runtime.device)
        return self.model(encoder_outputs=encoded, decoder_input_ids=ids).logits[0].float().cpu()

    def _log_probabilities(self, encoded: Any, tokens: list[int]) -> list[float]:
        """Score each token after the first, among those that may be written."""
        logits = self._logits(encoded, tokens[:-1])
        logits[:, self.suppressed] = -torch.inf
        return logits.log_softmax(-1)[range(len(logits)), tokens[1:]].tolist()

    def _split(self, written: list[tuple[int, float, float]]) -> list[Utterance]:
        """Cut ``<time> text <time>`` runs into utterances. A last timestamp that opens one gives an empty one."""
        utterances: list[Utterance] = []
        start: int | None = None
        run: list[tuple[int, float, float]] = []

        def close(end: int | None) -> None:
            text = self._text([token for token, _, _ in run]).strip()
            heard, unheard = np.mean([scores for _, *scores in run] or [[0, 0]], axis=0).tolist()
            utterances.append(Utterance(start or 0, end, text, heard, heard - unheard))

        for token, heard, unheard in written:
            if token < self.tokens.eos_token_id:
                run.append((token, heard, unheard))
            elif token >= self.first_timestamp and not run:
                start = token - self.first_timestamp
            elif token >= self.first_timestamp:
                close(token - self.first_timestamp)
                start, run = None, []
        if start is not None:
            close(None)
        return utterances

    def _language_tokens(self, language: str | None) -> list[int]:
        """List the tokens among which the model chooses the language. An English-only model takes none."""
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        is_multilingual = getattr(self.tokens, "is_multilingual", False)
        known: dict[str, int] = self.tokens.lang_to_id if is_multilingual else {}
        if language is None:
            return list(known.values())
        token = f"<|{TO_LANGUAGE_CODE.get(language.lower(), language.lower())}|>"
        if token not in (known or {"<|en|>"}):
            raise SettingError(
                f"{self.name} cannot transcribe the language {language!r}. "
                "Give a code such as 'de', with a multilingual model."
            )
        return [known[token]] if known else []

    def _text(self, tokens: list[int]) -> str:
        return self.processor.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def _may_mark_a_sound(self, token: int) -> bool:
        text = self._text([token])
        return bool(_SOUND_MARKS.search(text)) or "\ufffd" in text  # Some of a note's bytes.


def audible_ticks(samples: Samples) -> NDArray[np.bool_]:
    """Tell for each whole tick whether it is louder than silence."""
    return samples[: len(samples) // TICK * TICK].reshape(-1, TICK).std(axis=1) > SILENCE


def complete_part(utterances: list[Utterance], ticks: int, is_last: bool) -> tuple[list[Utterance], int]:
    """Decide where the next window begins, so that no speech is cut or skipped.

    Args:
        utterances: What the model wrote for one window.
        ticks: The window's length.
        is_last: Whether the recording ends with this window.

    Returns:
        The utterances to keep, and the ticks by which to move on.
    """
    if len(utterances) > 1 and EDGE_TICKS <= (last := utterances[-1]).start < ticks - LEAD_TICKS:
        reaches_the_edge = last.end is None or (not is_last and last.end > ticks - EDGE_TICKS)
        if reaches_the_edge:
            return utterances[:-1], last.start
    if not any(_spoken_words(utterance) for utterance in utterances):
        return [], ticks if is_last else ticks - OVERLAP_TICKS
    if (end := utterances[-1].end) is not None and EDGE_TICKS <= end <= ticks - EDGE_TICKS:
        return utterances, end  # The model often stops early, for instance at a new speaker.
    return utterances, ticks


def credible_speech(utterances: list[Utterance], audible: NDArray[np.bool_]) -> Iterator[tuple[int, int, str]]:
    """Drop sound labels, and text that is improbable or owes nothing to the sound. Trim the rest to its sound."""
    for utterance in utterances:
        sound = utterance.start + np.flatnonzero(audible[utterance.start : utterance.end])
        is_credible = utterance.log_probability >= MIN_LOG_PROBABILITY and utterance.evidence >= MIN_EVIDENCE
        if is_credible and len(sound) and (text := _spoken_words(utterance)):
            yield int(sound[0]), int(sound[-1]) + 1, text


def _spoken_words(utterance: Utterance) -> str:
    text = " ".join(_NOT_SPOKEN.sub(" ", utterance.text).split())
    return text if re.search(r"\w", text) else ""


def _filled(buffer: Samples, blocks: Iterator[Samples], length: int) -> Samples:
    """Extend `buffer` to at least `length` samples, or as far as the blocks go."""
    parts, total = [buffer], len(buffer)
    while total < length and (block := next(blocks, None)) is not None:
        parts.append(block)
        total += len(block)
    return np.concatenate(parts)
