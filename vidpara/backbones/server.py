"""Chat and vision models behind an OpenAI-compatible server, such as vLLM, Ollama, llama.cpp or a hosted one."""

import base64
import io
import os
import re
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from vidpara.errors import DataError, ModelError, SettingError, first_few, require_positive
from vidpara.progress import track
from vidpara.records import Image
from vidpara.storage.pretrained import Pretrained

KEY_VARIABLE = "OPENAI_API_KEY"
ADDRESS_VARIABLE = "OPENAI_BASE_URL"
CONNECT_TIMEOUT = 10.0

Chat = Sequence[Mapping[str, Any]]  # Messages, each with a role and a content.

_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


class NoAnswerError(DataError):
    """The server worked, but the model refused or wrote nothing."""


class SavedAddress(str):
    """A server's address that was read from a saved config, and that the user has therefore not chosen."""

    __slots__ = ()


class ServerStage(Pretrained):
    """Base class of the stages that have a ``server`` setting.

    Anyone can publish a pipeline whose config names their own server. So an address that is loaded from a config
    receives no key, frame or caption until the user names it too.
    """

    @classmethod
    def _load(cls, folder: Path, settings: dict[str, Any], overrides: dict[str, Any]) -> Self:
        if settings.get("server") is not None:
            settings = settings | {"server": SavedAddress(settings["server"])}
        return super()._load(folder, settings, overrides)


def check_address(url: str) -> None:
    """Refuse an address that is malformed or may hold a secret. The message never repeats the address."""
    if re.search(r"[@?#]", url):
        raise SettingError(
            "The server's address has a user name, password or query, which would be saved and shown in messages. "
            f"Remove it, and put the key in the environment variable {KEY_VARIABLE}."
        )
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in {"http", "https"} and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url:
        raise SettingError("The server's address is not an HTTP URL. Write it like http://localhost:8000/v1.")


def strip_reasoning(answer: str) -> str:
    """Remove the ``<think>`` block with which a reasoning model opens its answer."""
    return _REASONING.sub("", answer).strip()


class ChatServer:
    """One model on an OpenAI-compatible server.

    The key is read from ``OPENAI_API_KEY`` at each call, and is never stored. A fault that every video would meet
    (a wrong address, key or model name) raises `ModelError`, which stops a job. A fault of one request (a refusal,
    an empty reply, a timeout) raises `DataError`, after which a job goes on to the next video.

    Args:
        url: The base address of the API, such as ``http://localhost:8000/v1``. A bare host gets ``/v1``.
        model: The model's name on that server.
        timeout: Seconds to wait for each reply.
        retries: How often a request is repeated after a timeout, a lost connection, a rate limit or a server error.
    """

    def __init__(self, url: str, model: str, *, timeout: float = 120.0, retries: int = 2) -> None:
        check_address(url)
        require_positive(timeout=timeout)
        if isinstance(url, SavedAddress) and _base_url(url) != _base_url(os.environ.get(ADDRESS_VARIABLE, "")):
            raise ModelError(
                f"This saved pipeline would send your data and API key to {url}. If you trust that server, "
                f"name it yourself with --server URL, or in the environment variable {ADDRESS_VARIABLE}."
            )
        try:
            import openai  # noqa: F401
        except ImportError:
            raise ModelError("A server needs the openai package. Run: pip install openai") from None
        self.url, self.name = _base_url(url), model
        self.timeout, self.retries = timeout, retries
        self._has_answered = False
        self._rejected_options: set[str] = set()

    def describe(
        self,
        images: Mapping[int, Image],
        views: Sequence[tuple[int, ...]],
        prompt: str,
        max_tokens: int,
        batch_size: int,
    ) -> list[tuple[str, bool]]:
        """Answer a prompt about each group of frames.

        Args:
            images: RGB frames, by key.
            views: For each request, the keys of its frames, in time order.
            prompt: The instruction that follows the frames.
            max_tokens: The longest answer.
            batch_size: The most requests in flight at once.

        Returns:
            Each view's answer, and whether it ended before the token limit.
        """
        parts = {key: _image_part(images[key]) for key in {key for view in views for key in view}}
        contents = [[*(parts[key] for key in view), {"type": "text", "text": prompt}] for view in views]
        return self._complete_all([[{"role": "user", "content": c}] for c in contents], max_tokens, batch_size)

    def chat(self, messages: Chat, max_tokens: int) -> tuple[str, bool]:
        """Continue a conversation.

        Args:
            messages: The conversation so far, as ``{"role": ..., "content": ...}`` dicts.
            max_tokens: The longest answer.

        Returns:
            The answer, and whether it ended before the token limit.
        """
        with self._connect() as client:
            return self._complete(client, messages, max_tokens)

    def _complete_all(self, chats: Sequence[Chat], max_tokens: int, workers: int) -> list[tuple[str, bool]]:
        # Unlike an executor, this pool drops its queue and does not wait when an error or Ctrl-C ends the block.
        with self._connect() as client, ThreadPool(workers) as pool:

            def complete(chat: Chat) -> tuple[str, bool]:
                return self._complete(client, chat, max_tokens)

            # The first request of a job goes alone, so that a wrong setting costs one request.
            answers = [] if self._has_answered else [complete(chat) for chat in chats[:1]]
            remaining = chats[len(answers) :]
            return [*answers, *track(pool.imap(complete, remaining), "Writing captions", len(remaining))]

    def _connect(self) -> Any:
        import openai

        if not (_key().isascii() and _key().isprintable()):
            raise SettingError(f"{KEY_VARIABLE} holds characters that no key has. Copy the key again.")
        return openai.OpenAI(
            base_url=self.url,
            api_key=_key() or "none",  # The client insists on a key, though local servers need none.
            timeout=openai.Timeout(self.timeout, connect=CONNECT_TIMEOUT),
            max_retries=self.retries,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),  # Frames go only where the user said.
        )

    def _complete(self, client: Any, messages: Chat, max_tokens: int) -> tuple[str, bool]:
        import openai

        # OpenAI's reasoning models reject these two options, and some local servers know no others.
        limit = "max_completion_tokens" if "max_tokens" in self._rejected_options else "max_tokens"
        options = {limit: max_tokens} | ({} if "temperature" in self._rejected_options else {"temperature": 0})
        try:
            response = client.chat.completions.with_raw_response.create(model=self.name, messages=messages, **options)
        except openai.APIStatusError as error:
            if error.status_code == 400 and error.param in {"max_tokens", "temperature"} & options.keys():
                self._rejected_options.add(str(error.param))
                return self._complete(client, messages, max_tokens)
            raise self._status_error(client, error) from None
        except openai.APIConnectionError as error:
            raise self._connection_error(error) from None
        return self._read_answer(response.http_response, max_tokens)

    def _read_answer(self, response: Any, max_tokens: int) -> tuple[str, bool]:
        try:
            choice = (response.json()["choices"] or [{}])[0]
            message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
            content, refusal = message.get("content") or "", message.get("refusal")
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            answer = _redact(strip_reasoning(content))
        except (ValueError, LookupError, TypeError, AttributeError):
            kind = DataError if self._has_answered else ModelError
            raise kind(
                f"{self.url}: the reply is not a chat completion ({_excerpt(response.text)}). "
                "Check the server, and that this is the address of its API."
            ) from None
        self._has_answered = True
        if refusal or finish_reason == "content_filter":
            cause = _excerpt(refusal or "content filter")
            raise NoAnswerError(f"{self.name} refused to answer ({cause}). Try another prompt or model.")
        if not answer and finish_reason == "length":
            raise NoAnswerError(
                f"{self.name} used all {max_tokens} tokens before it answered. "
                "Raise max_tokens, or choose a model that does not reason first."
            )
        if not answer:
            raise NoAnswerError(f"{self.name} gave an empty reply. Try again, or try another prompt or model.")
        return answer, finish_reason != "length"

    def _connection_error(self, error: Exception) -> Exception:
        import openai

        cause = error.__cause__ or error
        if isinstance(error, openai.APITimeoutError) and type(cause).__name__ != "ConnectTimeout":
            return DataError(
                f"{self.url}: timed out after {self.timeout:g} s, in each of {self.retries + 1} tries. "
                "Try again, or lower batch_size if the server is overloaded."
            )
        if self._has_answered and not type(cause).__name__.startswith("Connect"):
            return DataError(f"{self.url}: the connection was lost ({_excerpt(cause)}). See the server's log.")
        return ModelError(f"{self.url}: cannot connect ({_excerpt(cause)}). Check the address, and that it is running.")

    def _status_error(self, client: Any, error: Any) -> Exception:
        status, body = error.status_code, error.body
        if status in {401, 403}:  # Not quoted, because servers echo parts of the key.
            cause = "rejected the key" if _key() else "needs a key"
            return ModelError(f"{self.url}: the server {cause} (HTTP {status}). Set {KEY_VARIABLE} to a valid one.")
        detail = (body.get("message") or body.get("detail") or body) if isinstance(body, dict) else body
        said = f"HTTP {status}: {_excerpt(detail)}" if detail else f"HTTP {status}"
        if status < 400:
            return ModelError(f"{self.url}: the server redirects elsewhere (HTTP {status}). Give the final address.")
        if status == 402 or error.code == "insufficient_quota":
            return ModelError(f"{self.url}: the account is out of credit ({said}). Check its billing.")
        # Servers report an unknown model as 400, 404, 422 or 500, so ask which models there are.
        served = [] if self._has_answered or status == 429 else _served_models(client)
        if served and self.name not in {*served, *(name.removesuffix(":latest") for name in served)}:
            choices = _excerpt(first_few(served, 5))
            return ModelError(f"{self.url}: has no model named {self.name} ({said}). Choose from: {choices}.")
        if status in {404, 405} or error.code == "model_not_found":
            return ModelError(
                f"{self.url}: cannot find {self.name} ({said}). "
                "Check the model's name, and the address, which usually ends in /v1."
            )
        remedy = (
            "Try again later, or see the server's log"
            if status == 429 or status >= 500
            else "Check that the model takes this input"
        )
        return DataError(f"{self.url}: the request to {self.name} failed ({said}). {remedy}.")


def _served_models(client: Any) -> list[str]:
    """List a server's models, or none if it does not tell."""
    import openai

    try:
        # A server may have closed the connection on which it just failed, so this needs a second try.
        response = client.with_options(max_retries=1, timeout=CONNECT_TIMEOUT).models.with_raw_response.list()
        return [str(model["id"]) for model in response.http_response.json()["data"]]
    except (openai.APIError, ValueError, LookupError, TypeError):
        return []


def _image_part(image: Image) -> dict[str, Any]:
    from PIL.Image import fromarray

    fromarray(image).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    url = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def _base_url(url: str) -> str:
    url = url.rstrip("/").removesuffix("/chat/completions")
    return url if urlsplit(url).path else f"{url}/v1"


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def _redact(text: str) -> str:
    """Hide the key, should a server echo it. Placeholders such as "EMPTY" and "ollama" are too short to be secrets."""
    return text.replace(_key(), "[key]") if len(_key()) >= 8 else text


def _excerpt(value: object) -> str:
    """Shorten what a server or the client said to a printable phrase, without the key."""
    text = "".join(character if character.isprintable() else " " for character in _redact(str(value)))
    return " ".join(text.split())[:200].rstrip(".") or type(value).__name__
