"""The manual's pages on fine-tuning and servers run as written, with tiny models and a mock server."""

import json
import re
import shutil
from pathlib import Path

import pytest

from examples.make_clips import make_clips
from tests.test_manual import ROOT, blocks, commands
from tests.toys import backbones
from tests.toys.server import serving

ADDRESS = "http://localhost:8000/v1"
SEEN = "Dr. Smith films a white cockatoo."


def reply(request):
    if "response_format" in request:
        return json.dumps({"events": [{"start": 0.5, "end": 3.0, "text": SEEN}]})
    if request["model"] == "my-chat-model":
        return "\n".join(re.findall(r"^\[\d+\] seen: .*", request["messages"][-1]["content"], re.MULTILINE))
    return f"Hm.</think>Sure! {SEEN}"


@pytest.mark.slow
@pytest.mark.hub  # For SigLIP.
@pytest.mark.filterwarnings("ignore::vidpara.VidparaWarning")
@pytest.mark.parametrize("page", ["fine-tuning.md", "servers.md"])
def test_the_code_runs(page, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/sample.mp4", tmp_path)
    make_clips(tmp_path)
    # A folder stands in for the hub model of its name.
    backbones.smolvlm(Path("HuggingFaceTB/SmolVLM2-256M-Video-Instruct"), side=768)
    backbones.qwen3_5(Path("Qwen/Qwen3.5-4B"))
    names = {"__name__": "manual"}
    with serving(reply) as server:
        for language, written in blocks(ROOT / "docs" / page):
            code = written.replace(ADDRESS, server.url)
            if language == "py":
                exec(code, names)
                printed = capsys.readouterr().out
                if ADDRESS in written and "print(" in code:
                    assert printed.strip() == SEEN
            for command in commands(code):
                status, text, errors = run(*command)
                assert status == 0, errors
                assert server.url not in command or text.strip() == SEEN
    assert server.requests
