"""Chat and vision models behind an OpenAI-compatible server, such as vLLM, Ollama, llama.cpp or a hosted one."""

import base64
import io
import os
import re
import time
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import PIL.Image

from vidpara.backbones.chat import Answer, AnswerFormat, Message, check_refusals, read_reply
from vidpara.errors import DataError, ModelError, SettingError, VidparaError, first_few, require_positive, warn
from vidpara.progress import track
from vidpara.records import Image
from vidpara.runtime import Runtime
from vidpara.storage import hub
from vidpara.storage.pretrained import Pretrained

KEY_VARIABLE = "VIDPARA_API_KEY"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
ADDRESS_VARIABLE = "OPENAI_BASE_URL"
CONNECT_TIMEOUT = 10.0
BUSY_PAUSE = 5.0  # Seconds between rounds of requests to a server that is loading or rate-limiting.

_NO_THINKING = {
    "chat_template_kwargs": {"enable_thinking": False},  # vLLM, llama.cpp, SGLang and transformers serve
    "reasoning_effort": "none",  # Ollama and OpenAI
}
_BUSY = {429, 503}
_PROTOCOL_HEADERS = re.compile(r"host|accept.*|content-.*|connection|user-agent|x-stainless-.*")
_ABOUT_AN_OPTION = re.compile(r"unknown|unrecognized|unexpected|unsupported|invalid|extra|think|schema", re.IGNORECASE)


class SavedAddress(str):
    """A server's address that was read from a saved config, and that the user has therefore not chosen."""

    __slots__ = ()


class ServerStage(Pretrained):
    """Base class of the dataclass stages whose model runs either on this machine or on a server.

    Anyone can publish a pipeline whose config names their own server. So an address that is loaded from a config
    receives no key, frame or caption until the user names it too.
    """

    model: str
    server: str | None
    timeout: float
    retries: int
    _runtime: Runtime | None = None
    _loaded: tuple[object, Any] = None, None  # The settings that a backend was made for, and that backend.

    def __post_init__(self) -> None:
        require_positive(timeout=self.timeout)
        if not isinstance(self.retries, int) or self.retries < 0:
            raise SettingError(f"retries cannot be {self.retries!r}. Give a whole number, from zero up.")
        if self.server is None:
            self.model = hub.portable_name(str(self.model))
        else:
            check_address(self.server)

    def place(self, runtime: Runtime) -> None:
        """Run a local model on the device and in the precision of `runtime`."""
        self._runtime = runtime

    def _load_backend(self) -> Any:
        """Return the `ChatServer` or the local model, which is kept while the settings stay the same."""
        settings = self.model, self.server, self.timeout, self.retries, self._runtime
        if settings != self._loaded[0]:
            self._loaded = None, None  # Free the last model's memory first.
            if self.server is None:
                self._loaded = settings, self._load_local(self._runtime or Runtime.choose())
            else:
                self._loaded = settings, ChatServer(self.server, self.model, timeout=self.timeout, retries=self.retries)
        return self._loaded[1]

    def _load_local(self, runtime: Runtime) -> Any:
        raise NotImplementedError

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


class ChatServer:
    """One model on an OpenAI-compatible server.

    OpenAI, and the address in ``OPENAI_BASE_URL``, get ``OPENAI_API_KEY`` and the ``openai`` client's other variables.
    Any other server gets ``VIDPARA_API_KEY`` and none of those. A key is read at each call, and is never stored.

    A fault that every video would meet (a wrong address, key or model name) raises `ModelError`, which stops a job.
    A fault of one request (a refusal, an empty reply, a timeout) raises `DataError`, after which a job goes on.

    Args:
        url: The base address of the API, such as ``http://localhost:8000/v1``. A bare host gets ``/v1``.
        model: The model's name on that server.
        timeout: Seconds to wait for each reply, and for a server that is loading its model or limiting the rate.
        retries: How often a request is repeated after a timeout, a lost connection or a server error.
            With zero, a busy server is not waited for either.
    """

    def __init__(self, url: str, model: str, *, timeout: float = 120.0, retries: int = 2) -> None:
        check_address(url)
        if isinstance(url, SavedAddress) and not _is_in_environment(url):
            raise ModelError(
                f"This saved pipeline would send your data and API key to {url}. If you trust that server, "
                f"name it yourself with server=, or in the environment variable {ADDRESS_VARIABLE}."
            )
        try:
            import openai  # noqa: F401
        except ImportError:
            raise ModelError("A server needs the openai package. Run: pip install openai") from None
        self.url, self.name = _base_url(url), model
        self.timeout, self.retries = timeout, retries
        self._has_answered = False
        self._takes_one_image = False
        self._rejected_options: set[str] = set()

    def describe(
        self,
        images: Mapping[int, Image],
        views: Sequence[tuple[int, ...]],
        prompt: str,
        max_tokens: int,
        batch_size: int,
    ) -> list[Answer]:
        """Answer a prompt about each group of frames. A model that takes one image gets each group's middle frame.

        Args:
            images: RGB frames, by key.
            views: For each request, the keys of its frames, in time order.
            prompt: The instruction that follows the frames.
            max_tokens: The longest answer.
            batch_size: The most requests in flight at once.

        Returns:
            Each view's answer.
        """
        # Unlike an executor, this pool drops its queue and does not wait when an error or Ctrl-C ends the block.
        with self._connect() as client, ThreadPool(batch_size) as pool:

            def ask(view: Sequence[int]) -> Answer:
                return self._complete(client, [Message("user", [*(images[key] for key in view), prompt])], max_tokens)

            def answer(view: Sequence[int]) -> Answer:
                if len(view) > 1 and not self._takes_one_image:
                    try:
                        return ask(view)
                    except _ImagesRejectedError:
                        pass
                alone = ask([view[len(view) // 2]])
                if len(view) > 1 and not self._takes_one_image:
                    self._takes_one_image = True
                    warn(f"{self.name} takes one image at a time, so each caption is written from one frame.")
                return alone

            # The first request of a job goes alone, so that a wrong setting costs one request.
            answers = [] if self._has_answered else [answer(view) for view in views[:1]]
            remaining = views[len(answers) :]
            answers += track(pool.imap(answer, remaining), "Writing captions", len(remaining))
        return check_refusals(self.name, answers)

    def chat(self, messages: Sequence[Message], max_tokens: int, answer_format: AnswerFormat | None = None) -> Answer:
        """Continue a conversation with at most `max_tokens` tokens, in the `answer_format` if the server can."""
        with self._connect() as client:
            return check_refusals(self.name, [self._complete(client, messages, max_tokens, answer_format)])[0]

    @property
    def _key_variable(self) -> str:
        address = urlsplit(self.url)
        is_openai = address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")
        return OPENAI_KEY_VARIABLE if is_openai or _is_in_environment(self.url) else KEY_VARIABLE

    @property
    def _key(self) -> str:
        return os.environ.get(self._key_variable, "").strip()

    def _connect(self) -> Any:
        import openai

        key = self._key
        if not (key.isascii() and key.isprintable()):
            raise SettingError(f"{self._key_variable} holds characters that no key has. Copy the key again.")

        def drop_openai_headers(request: Any) -> None:
            # The client makes headers of OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and more, and has no switch for that.
            for name in [name for name in request.headers if not _PROTOCOL_HEADERS.fullmatch(name)]:
                del request.headers[name]
            request.headers.update({"Authorization": f"Bearer {key}"} if key else {})

        hooks = {"request": [drop_openai_headers] if self._key_variable == KEY_VARIABLE else []}
        return openai.OpenAI(
            base_url=self.url,
            api_key=key or "none",  # The client insists on a key, though local servers need none.
            timeout=openai.Timeout(self.timeout, connect=CONNECT_TIMEOUT),
            max_retries=self.retries,
            # No redirects: frames go only where the user said.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
        )

    def _complete(
        self, client: Any, messages: Sequence[Message], max_tokens: int, answer_format: AnswerFormat | None = None
    ) -> Answer:
        """Send a request. Servers differ in the options that they know, so one that is rejected is left out."""
        import openai

        wanted: dict[str, Any] = {"max_tokens": max_tokens, "temperature": 0, **_NO_THINKING}
        if answer_format:
            schema = {"name": "answer", "strict": True, "schema": answer_format.schema}
            wanted["response_format"] = {"type": "json_schema", "json_schema": schema}
        conversation = [_as_json(message) for message in messages]
        rejected, deadline = set(self._rejected_options), time.monotonic() + self.timeout
        while True:
            options = {name: value for name, value in wanted.items() if name not in rejected}
            if "max_tokens" in rejected:
                options["max_completion_tokens"] = max_tokens  # OpenAI's newer name, which Ollama ignores.
            try:
                create = client.chat.completions.with_raw_response.create
                response = create(model=self.name, messages=conversation, extra_body=options)
            except openai.APIConnectionError as error:
                raise self._connection_error(error) from None
            except openai.APIStatusError as error:
                if blamed := _blamed_options(error) & options.keys():
                    rejected |= blamed
                elif _is_busy(error) and self.retries and (patience := deadline - time.monotonic()) > 0:
                    time.sleep(min(BUSY_PAUSE, patience))  # The client's own retries last only a second or two.
                else:
                    raise self._status_error(client, error) from None
            else:
                self._rejected_options |= rejected  # Only now is it certain that they were the cause.
                return self._read_answer(response.http_response, max_tokens)

    def _read_answer(self, response: Any, max_tokens: int) -> Answer:
        try:
            choice = (response.json()["choices"] or [{}])[0]
            message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
            content, declined = message.get("content") or "", message.get("refusal")
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            content = self._redact(content.strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            kind = DataError if self._has_answered else ModelError
            raise kind(
                f"{self.url}: the reply is not a chat completion ({self._excerpt(response.text)}). "
                "Check the server, and that this is the address of its API."
            ) from None
        self._has_answered = True
        if declined or finish_reason == "content_filter":
            cause = self._excerpt(declined or "content filter")
            raise DataError(f"{self.name} refused to answer ({cause}). Try another prompt or model.")
        answer = read_reply(self.name, content, finish_reason != "length", max_tokens)
        if not answer.text:
            raise DataError(f"{self.name} gave an empty reply. Try again, or try another prompt or model.")
        return answer

    def _connection_error(self, error: Exception) -> VidparaError:
        import openai

        cause = error.__cause__ or error
        if isinstance(error, openai.APITimeoutError) and type(cause).__name__ != "ConnectTimeout":
            return DataError(
                f"{self.url}: timed out after {self.timeout:g} s, in each of {self.retries + 1} tries. "
                "Raise timeout=, or give the server less work."
            )
        said = self._excerpt(cause)
        if self._has_answered and not type(cause).__name__.startswith("Connect"):
            return DataError(f"{self.url}: the connection was lost ({said}). See the server's log.")
        return ModelError(f"{self.url}: cannot connect ({said}). Check the address, and that it is running.")

    def _status_error(self, client: Any, error: Any) -> VidparaError:
        status, detail = error.status_code, _detail(error)
        if status in {401, 403}:  # Not quoted, because servers echo parts of the key.
            cause = "rejected the key" if self._key else "needs a key"
            return ModelError(
                f"{self.url}: the server {cause} (HTTP {status}). Put a valid one in {self._key_variable}."
            )
        said = f"HTTP {status}: {self._excerpt(detail)}" if detail else f"HTTP {status}"
        if status < 400:
            return ModelError(f"{self.url}: the server redirects elsewhere (HTTP {status}). Give the final address.")
        if _is_busy(error):
            return DataError(f"{self.url}: the server is busy ({said}). Try again later, or raise timeout=.")
        if status == 402 or error.code == "insufficient_quota":
            return ModelError(f"{self.url}: the account is out of credit ({said}). Check its billing.")
        # Servers report an unknown model as 400, 404, 422 or 500, so ask which models there are.
        served = [] if self._has_answered else _served_models(client)
        if served and self.name not in {*served, *(name.removesuffix(":latest") for name in served)}:
            choices = self._excerpt(first_few(served, 5))
            return ModelError(f"{self.url}: has no model named {self.name} ({said}). Choose from: {choices}.")
        if status in {404, 405} or error.code == "model_not_found":
            return ModelError(
                f"{self.url}: cannot find {self.name} ({said}). "
                "Check the model's name, and the address, which usually ends in /v1."
            )
        kind = _ImagesRejectedError if "image" in detail.lower() else DataError
        remedy = "See the server's log" if status >= 500 else "Check that the model takes this input"
        return kind(f"{self.url}: the request to {self.name} failed ({said}). {remedy}.")

    def _redact(self, text: str) -> str:
        """Hide the key, should a server echo it. Placeholders such as "EMPTY" are too short to be secrets."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _excerpt(self, value: object) -> str:
        """Shorten what a server or the client said to a printable phrase, without the key."""
        text = "".join(character if character.isprintable() else " " for character in self._redact(str(value)))
        return " ".join(text.split())[:200].rstrip(".") or type(value).__name__


class _ImagesRejectedError(DataError):
    """A request failed over its images. Each server words a limit on their number in its own way."""


def _detail(error: Any) -> str:
    """Return the message in a server's error."""
    body = error.body
    return str(((body.get("message") or body.get("detail") or body) if isinstance(body, dict) else body) or "")


def _is_busy(error: Any) -> bool:
    return error.status_code in _BUSY and error.code != "insufficient_quota"


def _blamed_options(error: Any) -> set[str]:
    """Name the options that a server rejects. If it complains of one without naming it, suspect all the extras."""
    if error.status_code not in {400, 422}:
        return set()
    if error.param == "max_tokens":
        return {"max_tokens"}
    extras = {*_NO_THINKING, "response_format"}
    named = {name for name in {*extras, "temperature"} if name in str(error.body)}
    return named or (extras if _ABOUT_AN_OPTION.search(_detail(error)) else set())


def _served_models(client: Any) -> list[str]:
    """List a server's models, or none if it does not tell. llama.cpp answers to any name."""
    import openai

    try:
        # A server may have closed the connection on which it just failed, so this needs a second try.
        response = client.with_options(max_retries=1, timeout=CONNECT_TIMEOUT).models.with_raw_response.list()
        models = response.http_response.json()["data"]
        return [str(model["id"]) for model in models if model.get("owned_by") != "llamacpp"]
    except (openai.APIError, ValueError, LookupError, TypeError, AttributeError):
        return []


def _as_json(message: Message) -> dict[str, Any]:
    if isinstance(message.content, str):
        return message._asdict()
    parts = [{"type": "text", "text": part} if isinstance(part, str) else _image_part(part) for part in message.content]
    return {"role": message.role, "content": parts}


def _image_part(image: Image) -> dict[str, Any]:
    PIL.Image.fromarray(image).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    url = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def _base_url(url: str) -> str:
    url = url.rstrip("/").removesuffix("/chat/completions")
    return url if urlsplit(url).path else f"{url}/v1"


def _is_in_environment(url: str) -> bool:
    return _base_url(url) == _base_url(os.environ.get(ADDRESS_VARIABLE, "").strip())
