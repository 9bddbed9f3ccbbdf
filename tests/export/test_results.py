import json

from vidpara import Caption
from vidpara.export.results import entries, submission, write_submission
from vidpara.readers.captions import read_entries
from vidpara.records import Segment


def test_each_activitynet_evaluator_finds_its_ids_and_keys(tmp_path):
    results = {video: entries([Segment(1, 2.5, 0.75)]) for video in ("v_abcdefghijk", "v_v_cdefghijk", "v_bareid123")}
    dense, proposals = (json.loads(path.read_text()) for path in write_submission(tmp_path / "a.json", results))
    assert dense.keys() == proposals.keys() == {"version", "external_data", "results"}
    assert dense["results"].keys() == results.keys()
    assert dense["results"]["v_abcdefghijk"][0].items() >= {"sentence": "", "timestamp": [1, 2.5]}.items()
    assert list(proposals["results"]) == ["abcdefghijk", "v_cdefghijk", "v_bareid123"]
    assert proposals["results"]["abcdefghijk"] == [{"segment": [1, 2.5], "score": 0.75}]


def test_proposals_read_back_in_either_form(tmp_path):
    results = {"a": entries([Segment(1, 2.5, 0.75)])}
    (path,) = write_submission(tmp_path / "a.json", results)
    for source in (path, submission(results)):
        assert read_entries(source)["a"].captions == [Caption("", start=1, end=2.5, score=0.75)]


def test_speech_keeps_its_mark():
    captions = [Caption("A pan.", start=0, end=1), Caption("Melt it.", start=1, end=2, heard=True)]
    assert read_entries(submission({"a": entries(captions)}))["a"].captions == captions


def test_captions_make_one_file(tmp_path):
    results = {"v_abcdefghijk": entries([Caption("One.", start=0, end=1)])}
    (path,) = write_submission(tmp_path / "a.json", results)
    assert json.loads(path.read_text())["results"] == {"v_abcdefghijk": [{"sentence": "One.", "timestamp": [0, 1]}]}
