import base64
import io
import logging
import pickle
import socket
import sys
import threading
import traceback
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image

from tests.toys.server import completion, failure, serving
from vidpara.backbones import server as server_module
from vidpara.backbones.chat import AnswerFormat, Message
from vidpara.backbones.server import ChatServer, ServerStage
from vidpara.errors import DataError, ModelError, SettingError, VidparaWarning

KEY = "sk-toy-0123456789abcdef"
HELLO = [Message("user", "Hello")]
IMAGES = {shade: np.full((8, 8, 3), shade, np.uint8) for shade in (0, 50, 100, 150, 200)}
VIEWS = [(0,), (50, 100), (200, 150), (100,)]


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("VIDPARA_API_KEY", KEY + "\n")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr(server_module, "BUSY_PAUSE", 0.001)


@pytest.fixture
def server():
    with serving() as running:
        yield running


def in_turn(*replies):
    replies = iter(replies)
    return lambda request: next(replies)


def shades_in(request):
    frames = [part for part in request["messages"][0]["content"] if part["type"] == "image_url"]
    jpegs = [base64.b64decode(frame["image_url"]["url"].split(",")[1]) for frame in frames]
    return [Image.open(io.BytesIO(jpeg)).getpixel((0, 0))[0] for jpeg in jpegs]


def test_views_are_sent_together_and_answered_in_order(server):
    together = threading.Barrier(3, timeout=30)

    def name_the_shades(request):
        shades, prompt = shades_in(request), request["messages"][0]["content"][-1]
        if shades != [0]:
            together.wait()
        return completion(f"<think>Hm.</think> {prompt['text']} {shades}", "length" if len(shades) > 1 else "stop")

    server.reply = name_the_shades
    answers = ChatServer(server.url.removesuffix("v1"), "toy").describe(IMAGES, VIEWS, "Shades", 9, 3)
    assert answers == [(f"Shades {list(view)}", len(view) == 1) for view in VIEWS]
    sent = {(request["path"], request["key"], request["max_tokens"]) for request in server.requests}
    assert sent == {("/v1/chat/completions", f"Bearer {KEY}", 9)}


def test_passing_faults_are_retried(server):
    server.reply = in_turn(failure(429), failure(503), "Hi.")
    assert ChatServer(server.url, "toy").chat(HELLO, 9) == ("Hi.", True)


def test_options_that_a_model_rejects_are_replaced(server):
    server.reply = in_turn(failure(400, param="max_tokens"), failure(400, param="temperature"), "Hi.")
    assert ChatServer(server.url, "toy").chat(HELLO, 9) == ("Hi.", True)
    assert server.requests[-1]["max_completion_tokens"] == 9
    assert not server.requests[-1].keys() & {"max_tokens", "temperature"}


def thinks_unless(is_off, field):
    def reply(request):
        return "A door opens." if is_off(request) else completion("", "length", **{field: "The user wants"})

    return reply


def rejecting(option, error, otherwise):
    return lambda request: error if option in request else otherwise(request)


BY_TEMPLATE = thinks_unless(lambda r: r.get("chat_template_kwargs") == {"enable_thinking": False}, "reasoning_content")
BY_EFFORT = thinks_unless(lambda request: request.get("reasoning_effort") == "none", "reasoning")
SERVERS = {
    "llama.cpp": BY_TEMPLATE,
    "Ollama": BY_EFFORT,
    "vLLM": rejecting(
        "reasoning_effort",
        failure(400, "[{'loc': ('body', 'reasoning_effort'), 'msg': \"Input should be 'low', 'medium' or 'high'\"}]"),
        BY_TEMPLATE,
    ),
    "OpenAI": rejecting(
        "chat_template_kwargs",
        failure(400, "Unknown parameter: 'chat_template_kwargs'.", param="chat_template_kwargs"),
        BY_EFFORT,
    ),
    "a gateway": rejecting("chat_template_kwargs", (422, {"detail": "Unexpected fields"}), lambda _: "A door opens."),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_thinking_is_turned_off_in_each_servers_own_way(server, kind):
    server.reply = SERVERS[kind]
    client = ChatServer(server.url, "toy")
    assert client.describe(IMAGES, VIEWS, "Describe.", 32, 2) == [("A door opens.", True)] * len(VIEWS)
    assert len(server.requests) <= len(VIEWS) + 1, "what a server rejects is learned once"


def test_a_fault_of_one_request_does_not_turn_thinking_back_on(server):
    client = ChatServer(server.url, "toy")
    server.reply = lambda request: failure(400, "Invalid content")
    with pytest.raises(DataError, match="Invalid content"):
        client.chat(HELLO, 9)
    server.reply = BY_TEMPLATE
    assert client.chat(HELLO, 9).text == "A door opens."


def test_a_format_goes_as_a_schema_to_a_server_that_takes_one(server):
    server.reply = in_turn("{}", failure(400, "response_format is not supported"), "{}")
    client, answer_format = ChatServer(server.url, "toy"), AnswerFormat({"type": "object"}, "")
    assert [client.chat(HELLO, 9, answer_format).text for _ in range(2)] == ["{}", "{}"]
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert "response_format" not in server.requests[-1]


@pytest.mark.parametrize(
    "error",
    [
        (400, {"object": "error", "message": "At most 1 image(s) may be provided in one request.", "code": 400}),
        failure(500, "vision model only supports a single image per message"),
    ],
    ids=["vLLM", "Ollama"],
)
def test_a_model_that_takes_one_image_gets_the_middle_frame(server, error):
    server.reply = lambda request: error if len(shades_in(request)) > 1 else f"Shade {shades_in(request)[0]}."
    with pytest.warns(VidparaWarning, match="one image at a time"):
        answers = ChatServer(server.url, "toy", retries=0).describe(IMAGES, [(0, 50, 100), (150, 200)], "Say.", 9, 2)
    assert [text for text, _ in answers] == ["Shade 50.", "Shade 200."]
    assert len(server.requests) == 3


@pytest.mark.parametrize("busy", [failure(503, "Loading model", type="unavailable_error"), failure(429, "Slow down")])
def test_a_busy_server_is_waited_for_until_the_timeout(server, busy):
    server.models, server.reply = ["another.gguf"], in_turn(*[busy] * 10, "Hi.")
    assert ChatServer(server.url, "toy").chat(HELLO, 9).text == "Hi."
    server.reply = lambda request: busy
    with pytest.raises(DataError, match=r"the server is busy.*raise timeout"):
        ChatServer(server.url, "toy", timeout=0.5).chat(HELLO, 9)


def test_llama_cpp_is_not_blamed_for_a_name_that_it_ignores(server):
    server.owner, server.models = "llamacpp", ["model.gguf"]
    server.reply = lambda request: failure(500, "image input is not supported")
    with pytest.raises(DataError, match="image input is not supported"):
        ChatServer(server.url, "toy", retries=0).describe(IMAGES, [(0, 50)], "Say.", 9, 1)


def test_a_refusal_in_words_is_never_an_answer(server):
    sorry = "I'm sorry, I can't help with that."
    server.reply = lambda request: sorry if shades_in(request) == [0] else "A wall."
    with pytest.warns(VidparaWarning, match="refused 1 of 4"):
        answers = ChatServer(server.url, "toy").describe(IMAGES, VIEWS, "Say.", 9, 2)
    assert [text for text, _ in answers] == ["", "A wall.", "A wall.", "A wall."]
    with pytest.raises(DataError, match=r"refused to answer \(I'm sorry"):
        ChatServer(server.url, "toy").describe(IMAGES, VIEWS[:1], "Say.", 9, 2)


@pytest.fixture
def openai_account(monkeypatch):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private-header")


def test_nothing_of_an_openai_account_goes_to_another_server(server, openai_account, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private-header\nAuthorization: Bearer private-token")
    ChatServer(server.url, "toy").chat(HELLO, 9)
    monkeypatch.delenv("VIDPARA_API_KEY")
    ChatServer(server.url, "toy").chat(HELLO, 9)
    assert [request["key"] for request in server.requests] == [f"Bearer {KEY}", None]
    assert "private" not in str(server.headers)


def test_the_address_in_the_environment_gets_the_openai_account(server, openai_account, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ChatServer(server.url, "toy").chat(HELLO, 9)
    assert server.requests[0]["key"] == "Bearer private-API_KEY"
    assert {"private-ORG_ID", "private-PROJECT_ID"} <= set(server.headers[0].values())


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com", "private-API_KEY"),
        ("https://eu.api.openai.com/v1", "private-API_KEY"),
        ("http://api.openai.com/v1", KEY),
        ("https://api.openai.com.example/v1", KEY),
        ("https://example.test/api.openai.com", KEY),
    ],
)
def test_only_openai_over_https_counts_as_openai(url, key, openai_account):
    with ChatServer(url, "toy")._connect() as client:  # Building a client sends nothing.
        assert client.api_key == key


@pytest.mark.parametrize(
    ("model", "reply", "kind", "message"),
    [
        ("toy", completion(None, refusal=f"No,\n{KEY}."), DataError, r"refused to answer \(No, \[key\]\)"),
        ("toy", completion("A", "content_filter"), DataError, "refused"),
        ("toy", completion(" "), DataError, "empty reply"),
        ("toy", completion("Sure!"), DataError, "empty reply"),
        ("toy", completion("Okay, the user wants a caption. I see", "length"), DataError, "max_tokens="),
        ("toy", failure(503, "Loading model"), DataError, r"busy \(HTTP 503: Loading model"),
        ("toy", (200, {"choices": []}), DataError, "empty reply"),
        ("toy", completion("<think>Well", "length"), DataError, "Raise max_tokens"),
        ("toy", failure(400, f"Too large for {KEY}"), DataError, "Too large"),
        ("toy", failure(500, "Out of memory"), DataError, "Out of memory"),
        ("toy", failure(401, f"Bad key {KEY[:12]}***"), ModelError, "rejected the key"),
        ("toy", failure(429, code="insufficient_quota"), ModelError, "out of credit"),
        ("toy", (404, "<h1>Not found</h1>"), ModelError, "ends in /v1"),
        ("toy", (200, "<h1>Welcome</h1>"), ModelError, "not a chat completion"),
        ("toy", (307, ""), ModelError, "redirects"),
        ("tyo", failure(500), ModelError, "no model named tyo.*Choose from: toy"),
    ],
)
def test_a_fault_is_one_line_without_the_key(server, caplog, model, reply, kind, message):
    caplog.set_level(logging.DEBUG)
    server.reply = lambda request: reply
    client = ChatServer(server.url, model, retries=0)
    with pytest.raises(kind, match=message) as caught:
        client.describe(IMAGES, VIEWS, "Describe.", 9, 4)
    assert len(server.requests) == 1
    assert "\n" not in str(caught.value)
    assert KEY[:12] not in "".join(traceback.format_exception(caught.value)) + caplog.text + str(pickle.dumps(client))


def test_a_timeout_or_a_lost_connection_fails_one_video(server):
    released = threading.Event()
    server.reply = lambda request: released.wait(30) and None
    with pytest.raises(DataError, match=r"timed out after 0\.05 s"):
        ChatServer(server.url, "toy", timeout=0.05, retries=0).chat(HELLO, 9)
    released.set()
    with serving(in_turn("Hi.", None)) as flaky, pytest.raises(DataError, match="connection was lost"):
        ChatServer(flaky.url, "toy", retries=0).describe(IMAGES, VIEWS[:2], "Describe.", 9, 1)


def test_a_server_that_is_not_running_stops_the_job():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match="cannot connect"):
            ChatServer(f"http://127.0.0.1:{reserved.getsockname()[1]}", "toy", retries=0).chat(HELLO, 9)


@pytest.mark.parametrize(
    "url", ["http://me:secret@host/v1", "http://host/v1?key=secret", "secret:80", "http://h:secret"]
)
def test_a_bad_address_is_refused_and_not_repeated(url):
    with pytest.raises(SettingError) as caught:
        ChatServer(url, "toy")
    assert "secret" not in str(caught.value)


def test_the_missing_client_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ModelError, match="pip install openai"):
        ChatServer(server.url, "toy")


@dataclass
class Stage(ServerStage):
    server: str
    model: str = "toy"
    timeout: float = 30.0
    retries: int = 0

    def greet(self):
        return self._load_backend().chat(HELLO, 9)[0]


def test_a_saved_address_is_used_only_once_the_user_names_it(server, tmp_path, monkeypatch):
    Stage(server.url).save_pretrained(tmp_path / "saved")
    loaded = Stage.from_pretrained(tmp_path / "saved")
    for stage in loaded, replace(loaded, model="other"), pickle.loads(pickle.dumps(loaded)):
        with pytest.raises(ModelError, match="If you trust that server"):
            stage.greet()
    assert not server.requests
    assert replace(loaded, server=server.url).greet() == "A thing happens."
    assert Stage.from_pretrained(tmp_path / "saved", server=server.url).greet() == "A thing happens."
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
    assert loaded.greet() == "A thing happens."
