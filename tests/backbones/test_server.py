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
from vidpara.backbones.server import ChatServer, ServerStage
from vidpara.errors import DataError, ModelError, SettingError

KEY = "sk-toy-0123456789abcdef"
HELLO = [{"role": "user", "content": "Hello"}]
IMAGES = {shade: np.full((8, 8, 3), shade, np.uint8) for shade in (0, 50, 100, 150, 200)}
VIEWS = [(0,), (50, 100), (200, 150), (100,)]


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.fixture
def server():
    with serving() as running:
        yield running


def in_turn(*replies):
    replies = iter(replies)
    return lambda request: next(replies)


def test_views_are_sent_together_and_answered_in_order(server):
    together = threading.Barrier(3, timeout=30)

    def name_the_shades(request):
        *frames, prompt = request["messages"][0]["content"]
        jpegs = [base64.b64decode(frame["image_url"]["url"].split(",")[1]) for frame in frames]
        shades = [Image.open(io.BytesIO(jpeg)).getpixel((0, 0))[0] for jpeg in jpegs]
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
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens", "path", "key"}


@pytest.mark.parametrize(
    ("model", "reply", "kind", "message"),
    [
        ("toy", completion(None, refusal=f"No,\n{KEY}."), DataError, r"refused to answer \(No, \[key\]\)"),
        ("toy", completion("A", "content_filter"), DataError, "refused"),
        ("toy", completion(" "), DataError, "empty reply"),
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

    def greet(self):
        return ChatServer(self.server, self.model).chat(HELLO, 9)[0]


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
