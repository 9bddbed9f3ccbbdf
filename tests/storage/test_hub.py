"""Downloads, against a small imitation of the Hugging Face hub on this machine."""

import gc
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

from tests.toys import films
from vidpara import MemoryParagraphCaptioner, Pipeline, VidparaError
from vidpara.backbones import loading
from vidpara.backbones.image_encoder import FeatureExtractor
from vidpara.stages import ImageTextAgreement, WindowProposer
from vidpara.storage import hub
from vidpara.storage.features import read_features
from vidpara.storage.pretrained import is_saved_by_vidpara


def sha(content):
    return hashlib.sha1(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append(self.path)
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

    def push(self, repo, folder, **more):
        files = {f.relative_to(folder).as_posix(): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()}
        commits = self.repos.setdefault(repo, {})
        commits[commit := sha(f"{repo} {len(commits)}".encode())] = files | more
        return commit


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_access", {})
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


def test_a_backbone_that_has_loaded_asks_the_hub_nothing_until_a_file_is_gone(server, encoder, tmp_path):
    def load():
        shutil.rmtree(tmp_path / "cache/models--me--vit/.no_exist", ignore_errors=True)  # A mirror's 404s leave none.
        server.requests.clear()
        for part in ("AutoModel", "AutoImageProcessor"):
            loading.load(part, "me/vit")
        return server.requests

    server.push("me/vit", encoder)
    assert load()
    assert load() == []
    next(tmp_path.glob("cache/*/snapshots/*/model.safetensors")).unlink()
    assert load()


def test_a_backbone_with_only_a_pickle_is_refused(server, encoder, tmp_path):
    commit = server.push("me/vit", encoder, **{"pytorch_model.bin": b"pickle"})
    del server.repos["me/vit"][commit]["model.safetensors"]
    with pytest.raises(VidparaError, match="with safetensors weights"):
        loading.load("AutoModel", "me/vit")
    assert cached_files(tmp_path / "cache") == {"config.json"}


def test_a_backbone_stays_at_its_cached_commit_until_it_is_updated(server, encoder):
    first = server.push("me/vit", encoder)
    fingerprint = FeatureExtractor("me/vit").fingerprint()
    second = server.push("me/vit", encoder)
    assert (hub.commit("me/vit"), FeatureExtractor("me/vit").fingerprint()) == (first, fingerprint)
    hf_hub_download("me/vit", "config.json")  # As `hf download` does.
    assert (hub.commit("me/vit"), hub.commit(f"me/vit@{first}")) == (second, first)
    assert FeatureExtractor("me/vit").fingerprint() != fingerprint


def test_a_saved_model_loads_the_commit_that_it_was_saved_with(server, encoder, tmp_path):
    first = server.push("me/vit", encoder)
    hub.commit("me/vit")
    ImageTextAgreement("me/vit").save_pretrained(tmp_path / "saved")
    second = server.push("me/vit", encoder)
    hf_hub_download("me/vit", "config.json")
    for cache in (None, tmp_path / "another machine"):
        assert hub.commit(ImageTextAgreement.from_pretrained(tmp_path / "saved", cache_dir=cache).model) == first
        assert hub.commit("me/vit") == second

    del server.repos["me/vit"][first]
    loaded = ImageTextAgreement.from_pretrained(tmp_path / "saved", cache_dir=tmp_path / "a third")
    with pytest.raises(VidparaError, match=f"no revision '{first}'"):
        loading.load("AutoModel", loaded.model)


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


def test_cached_models_load_without_the_hub(server, encoder, monkeypatch, tmp_path):
    def load():
        for kind in ("AutoModel", "AutoImageProcessor"):
            loading.load(kind, "me/vit")
        return WindowProposer.from_pretrained("me/windows"), hub.fingerprint("me/vit")

    WindowProposer(max_parts=5).save_pretrained(tmp_path / "saved")
    server.push("me/windows", tmp_path / "saved")
    server.push("me/vit", encoder)
    online = load()
    shutil.rmtree(tmp_path / "cache/models--me--vit/.no_exist")  # Not every cache notes which files a repo lacks.
    server.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load() == online
    assert not server.requests


@pytest.fixture
def project(encoder, tmp_path, monkeypatch):
    """A folder with an encoder, and a model that names it. The working folder is elsewhere."""
    folder = shutil.copytree(encoder, tmp_path / "project/assets/vit")
    model = MemoryParagraphCaptioner(
        {"width": 16, "extractor": FeatureExtractor(str(folder)).name}, ["word"], width=8, heads=1, feedforward=8
    )
    model.save_pretrained(tmp_path / "project/runs/model")
    monkeypatch.chdir(films.write(tmp_path / "films/a.mp4").parent)
    return tmp_path / "project"


def test_no_saved_file_holds_the_path_of_a_local_encoder(project, run):
    folder = str(project / "assets/vit")
    model = MemoryParagraphCaptioner.from_pretrained(project / "runs/model")
    Pipeline(describer=model, extractor=folder).save_pretrained("pipeline")
    ImageTextAgreement(folder).save_pretrained("scorer")
    assert run("extract", "a.mp4", "--extractor", folder, "--output", "features")[0] == 0
    assert "project" not in read_features("features/a.npz").spec.extractor
    assert [path for path in Path().rglob("*.json") if "project" in path.read_text()] == []


def test_a_moved_projects_model_finds_its_encoder_on_another_machine(project, tmp_path, monkeypatch):
    before = Pipeline.from_pretrained(project / "runs/model").open("a.mp4").features
    moved = project.rename(tmp_path / "moved")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "no notes"))
    after = Pipeline.from_pretrained(moved / "runs/model").open("a.mp4").features
    assert (after.spec, after.rows.tolist()) == (before.spec, before.rows.tolist())


def test_an_encoder_that_has_changed_is_not_taken_for_the_one_that_the_model_learned_from(project):
    with (project / "assets/vit/config.json").open("a") as config:
        config.write(" ")
    gc.collect()  # No copy of it stays loaded.
    with pytest.raises(VidparaError, match="vit, has moved or changed"):
        Pipeline.from_pretrained(project / "runs/model")("a.mp4")


def test_a_local_model_loads_where_no_note_of_its_place_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text('{"unique": true}')
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "model/config.json"))
    assert hub.local_folder(hub.portable_name(tmp_path / "model")) == tmp_path / "model"
