"""Downloads, against a small imitation of the Hugging Face hub on this machine."""

import hashlib
import json
import re
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
import torch
from huggingface_hub import constants, hf_api, hf_hub_download

from vidpara import VidparaError, VidparaWarning
from vidpara.backbones import loading
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.stages import ImageTextAgreement, WindowProposer
from vidpara.storage import hub
from vidpara.storage.caching import digest
from vidpara.storage.pretrained import is_saved_by_vidpara


def sha(content):
    return hashlib.sha1(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.server.running.wait(5)
        status, headers, body = self.answer(unquote(self.path.partition("?")[0]))
        self.send_response(status)
        for header in ({"Content-Length": len(body), "ETag": sha(body)} | headers).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def answer(self, path):
        parts = re.fullmatch(r"(?:/api/models)?/(\w+/\w+)(?:/(\w+)/(\w+)/?(.*))?", path)
        if not parts or parts[1] not in self.server.repos:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        repo, verb, revision, name = parts.groups()
        if verb == "resolve" and self.server.token and self.headers["Authorization"] != f"Bearer {self.server.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        commits = self.server.repos[repo]
        commit = list(commits)[-1] if revision in (None, "main") else revision
        if commit not in commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files, headers = commits[commit], {"X-Repo-Commit": commit}
        if verb in (None, "revision"):
            return (
                200,
                headers,
                json.dumps({"id": repo, "sha": commit, "siblings": [{"rfilename": f} for f in files]}).encode(),
            )
        if verb == "tree" and self.server.lists_trees and not name:
            tree = [{"type": "file", "path": f, "size": len(data), "oid": sha(data)} for f, data in files.items()]
            return 200, headers, json.dumps(tree).encode()
        if verb == "resolve" and name in files:
            return 200, headers, files[name]
        return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repos, self.requests, self.token, self.lists_trees = {}, [], None, True
        self.running = threading.Event()
        self.running.set()

    def push(self, repo, folder, **more):
        files = {f.relative_to(folder).as_posix(): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()}
        commits = self.repos.setdefault(repo, {})
        commits[commit := sha(f"{repo} {len(commits)}".encode())] = files | more
        return commit

    def handle_error(self, *_):  # A client that timed out has closed its socket.
        pass


@pytest.fixture
def restart(monkeypatch):
    """Return a function that makes vidpara forget what a new process would not know."""

    def restart():
        for name in ("_access_by_repo", "_recorded_commits", "_resolved_commits"):
            monkeypatch.setattr(hub, name, {})
        monkeypatch.setattr(hub, "_responds", None)

    restart()
    return restart


@pytest.fixture
def server(tmp_path, monkeypatch, restart):
    with Hub() as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", hf_api.api)

        def connect(address, *arguments, connect=socket.create_connection, **options):
            if address != server.server_address:
                pytest.fail(f"A request was about to go to {address}, and not to the imitation.")
            return connect(address, *arguments, **options)

        monkeypatch.setattr(socket, "create_connection", connect)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.running.set()
        server.shutdown()


def cached_files(folder):
    return {path.name for path in Path(folder).glob("*/snapshots/*/*")}


@pytest.mark.parametrize("lists_trees", [True, False])
def test_a_backbone_arrives_with_its_weights_and_no_pickle(server, encoder, tmp_path, lists_trees):
    server.lists_trees = lists_trees
    server.push("me/vit", encoder, **{"pytorch_model.bin": b"pickle"})
    downloaded, local = (loading.load("AutoModel", name).embeddings.cls_token for name in ("me/vit", encoder))
    assert torch.equal(downloaded, local)
    assert cached_files(tmp_path / "cache") == {"config.json", "model.safetensors"}


def test_a_backbone_with_only_a_pickle_is_refused(server, encoder, tmp_path):
    commit = server.push("me/vit", encoder, **{"pytorch_model.bin": b"pickle"})
    del server.repos["me/vit"][commit]["model.safetensors"]
    with pytest.raises(VidparaError, match="with safetensors weights"):
        loading.load("AutoModel", "me/vit")
    assert cached_files(tmp_path / "cache") == {"config.json"}


def test_a_backbone_stays_at_its_cached_commit_until_it_is_updated(server, encoder, restart):
    first = server.push("me/vit", encoder)
    fingerprint = FeatureExtractor("me/vit").fingerprint()
    second = server.push("me/vit", encoder)
    restart()
    assert (hub.commit("me/vit"), FeatureExtractor("me/vit").fingerprint()) == (first, fingerprint)
    hf_hub_download("me/vit", "config.json")  # As `hf download` does.
    restart()
    assert (hub.commit("me/vit"), hub.commit(f"me/vit@{first}")) == (second, first)
    assert FeatureExtractor("me/vit").fingerprint() != fingerprint


def test_a_saved_model_loads_the_commit_that_it_was_saved_with(server, encoder, restart, tmp_path):
    first = server.push("me/vit", encoder)
    hub.commit("me/vit")
    ImageTextAgreement("me/vit").save_pretrained(tmp_path / "saved")
    second = server.push("me/vit", encoder)
    restart()
    ImageTextAgreement.from_pretrained(tmp_path / "saved", cache_dir=tmp_path / "another machine")
    assert hub.commit("me/vit") == first

    restart()
    assert hub.commit("me/vit", cache_dir=tmp_path / "a third") == second
    with pytest.warns(VidparaWarning, match="already uses"):
        ImageTextAgreement.from_pretrained(tmp_path / "saved")

    restart()
    del server.repos["me/vit"][first]
    ImageTextAgreement.from_pretrained(tmp_path / "saved", cache_dir=tmp_path / "a fourth")
    with pytest.warns(VidparaWarning, match="not available"):
        assert hub.commit("me/vit") == second


def test_a_saved_repo_follows_its_branch_unless_a_revision_is_given(server, tmp_path):
    commits = []
    for parts in (5, 6):
        WindowProposer(max_parts=parts).save_pretrained(tmp_path / "saved")
        commits.append(server.push("me/windows", tmp_path / "saved", **{"extra.pkl": b"pickle"}))
        assert WindowProposer.from_pretrained("me/windows").max_parts == parts
    assert WindowProposer.from_pretrained("me/windows", revision=commits[0]).max_parts == 5
    assert cached_files(tmp_path / "cache") == {"config.json"}
    with pytest.raises(VidparaError, match="no revision 'v9'"):
        WindowProposer.from_pretrained("me/windows", revision="v9")
    with pytest.raises(VidparaError, match="Leave out revision"):
        WindowProposer.from_pretrained(tmp_path / "saved", revision="main")


def test_another_librarys_repo_is_refused_before_its_weights_are_downloaded(server, encoder, tmp_path):
    server.push("me/vit", encoder)
    assert not is_saved_by_vidpara("me/vit")
    with pytest.raises(VidparaError, match=r"^me/vit: .*not a vidpara configuration"):
        WindowProposer.from_pretrained("me/vit")
    assert cached_files(tmp_path / "cache") == {"config.json"}


def test_a_token_and_cache_dir_reach_the_backbones_and_the_token_is_never_saved(server, encoder, tmp_path):
    from vidpara import MemoryParagraphCaptioner, Pipeline

    server.token = "hf_secret"
    model = MemoryParagraphCaptioner({"width": 16, "extractor": "me/vit"}, ["word"], width=8, heads=1, feedforward=8)
    Pipeline(describer=model).save_pretrained(tmp_path / "saved")
    server.push("me/pipeline", tmp_path / "saved")
    server.push("me/vit", encoder)
    pipeline = Pipeline.from_pretrained("me/pipeline", token="hf_secret", cache_dir=tmp_path / "mine")
    loading.load("AutoModel", "me/vit")  # Later, as at the first video.
    assert {path.name for path in tmp_path.glob("mine/models*")} == {"models--me--pipeline", "models--me--vit"}
    assert not cached_files(tmp_path / "cache")
    pipeline.save_pretrained(tmp_path / "again")
    assert not any(b"hf_secret" in path.read_bytes() for path in tmp_path.glob("again/**/*.*"))


def test_a_gated_model_gets_the_advice_to_log_in(server, encoder):
    server.token = "hf_secret"
    server.push("me/vit", encoder)
    with pytest.raises(VidparaError, match=r"me/vit: this model is gated.*hf auth login"):
        loading.load("AutoModel", "me/vit")


def test_a_missing_model_is_named(server):
    with pytest.raises(VidparaError, match="me/other: no such folder, and the Hugging Face hub has no such model"):
        loading.load("AutoModel", "me/other")


@pytest.mark.parametrize("trouble", ["stalled", "offline"])
def test_cached_models_load_without_the_hub(trouble, server, encoder, restart, monkeypatch, tmp_path):
    def load():
        for kind in ("AutoModel", "AutoImageProcessor"):
            loading.load(kind, "me/vit")
        return WindowProposer.from_pretrained("me/windows"), hub.fingerprint("me/vit")

    WindowProposer(max_parts=5).save_pretrained(tmp_path / "saved")
    server.push("me/windows", tmp_path / "saved")
    server.push("me/vit", encoder)
    online = load()
    shutil.rmtree(tmp_path / "cache/models--me--vit/.no_exist")  # Not every cache notes which files a repo lacks.
    restart()
    server.requests.clear()
    server.running.clear()
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", trouble == "offline")
    assert load() == online
    assert len(server.requests) <= (trouble == "stalled")


def test_features_cached_by_0_1_are_reused_for_one_commit_only(server, encoder, restart, tmp_path):
    server.push("me/vit", encoder)
    (old := tmp_path / digest(["me/vit"], 1.0)).mkdir()
    assert hub.cache_subfolder(tmp_path, "new", "me/vit", 1.0) == old
    server.push("me/vit", encoder)
    hf_hub_download("me/vit", "config.json")
    restart()
    assert hub.cache_subfolder(tmp_path, "new", "me/vit", 1.0) == tmp_path / "new"
