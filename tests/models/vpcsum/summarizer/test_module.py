import json
import random
import shutil

import pytest
import torch
from transformers import BertModel

from tests.toys import world
from tests.toys.modules import CASES
from vidpara import CandidateDataModule, Caption, CaptionSummarizer, VidparaError, export
from vidpara.errors import VidparaWarning

KINDS = {
    "frozen, alone": ("summarizer", {}),
    "frozen, together": ("summarizer", {"reads": "together"}),
    "fine-tuned, alone": ("summarizer", {"encoder_mode": "fine_tuned"}),
    "the paper's": ("bert summarizer", {}),
    "untrained": ("bert summarizer", {"encoder_mode": "untrained"}),
    "hard labels": ("bert summarizer", {"labels": "hard"}),
}


@pytest.fixture(scope="module")
def data(toy):
    data = CandidateDataModule(toy / "train.json", toy / "references.json", test=toy / "test.json", batch_size=8)
    shuffle = random.Random(0).sample  # Without times or an order to go by, only the words tell.
    train = [
        example._replace(candidates=[Caption(caption.text) for caption in shuffle(example.candidates, 4)])
        for example in data.splits["train"]
    ]
    return data.with_splits(train=train)


def train(kind, toy, data):
    name, settings = KINDS[kind]
    model = CASES[name].build(toy, data, **settings, learning_rate=5e-3, times=False)
    world.trainer(16, limit_val_batches=0).fit(model, data)
    return model


@pytest.fixture(scope="module")
def summarizer(toy, data):
    return train("the paper's", toy, data)


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_which_captions_belong_without_any_video(kind, toy, data):
    model = train(kind, toy, data)
    lists = [list(example.candidates) for example in data.splits["test"]]
    paragraphs = model.summarize(lists, 2, blocking="trigram", sentence_words=None)
    assert [p.text for p in paragraphs] == [example.references[0] for example in data.splits["test"]]


@pytest.mark.parametrize("reads", ["alone", "together"])
def test_the_last_of_many_captions_can_win(reads, toy, data):
    summarizer = CASES["bert summarizer"].build(toy, data, reads=reads, max_tokens=30, learning_rate=5e-3)
    world.trainer(16, limit_val_batches=0).fit(summarizer, data)
    captions = world.NOISE * 150 + [world.SENTENCES[0]]  # 2,000 tokens, for an encoder of 30.
    paragraph = summarizer.summarize(captions, max_sentences=1)
    assert [caption.index for caption in paragraph.captions] == [300]
    assert all(0 < caption.score < 1 for caption in paragraph.candidates)


def test_captions_come_back_exactly_as_given(summarizer):
    given = ["  anna opens the red door", "", "anna opens the red door", "A dog runs " + "and runs " * 200]
    paragraph = summarizer.summarize(iter(given), max_sentences=4)
    assert len(paragraph.captions) == 2
    assert all(caption.text == given[caption.index] for caption in paragraph.captions)
    assert paragraph.text.startswith("anna opens the red door. A dog")
    assert (summarizer.summarize([]).text, summarizer.score([" "])) == ("", [0])


def test_scores_do_not_depend_on_the_batch_or_the_given_order(summarizer, data):
    first, second = (list(example.candidates) for example in data.splits["test"][:2])
    together = summarizer.summarize([first, second[:1], []])[0]
    assert [c.score for c in together.candidates] == pytest.approx(summarizer.score(first[::-1])[::-1], abs=1e-5)


@pytest.mark.parametrize("captions", [[1, 2], [None], None, {"video": ["Its keys are no captions."]}])
def test_what_is_not_a_list_of_captions(captions, summarizer):
    with pytest.raises(VidparaError, match="list of strings"):
        summarizer.summarize(captions)


def test_long_positions_copy_the_last_and_segments_alternate(toy, data):
    model, published = CASES["bert summarizer"].build(toy, data), BertModel.from_pretrained(toy / "bert")
    ours, theirs = (bert.embeddings.position_embeddings.weight for bert in (model.encoder.trained, published))
    assert ours[:32].equal(theirs)
    assert (ours[32:] == theirs[-1]).all()

    first, second = model.encoder.tokenize(["a dog", "anna"], 64)
    expected = published(torch.tensor([first + second]), token_type_ids=torch.tensor([[0, 0, 0, 0, 1, 1, 1]]))
    (vectors,) = model.eval().encoder.together([[first, second]], model.device)
    torch.testing.assert_close(vectors, expected.last_hidden_state[0, [0, 4]])


def test_a_trained_encoder_is_saved_whole_and_a_frozen_one_is_not(toy, data, tmp_path):
    copy = shutil.copytree(toy / "bert", tmp_path / "bert")
    model = CASES["bert summarizer"].build(toy, data, encoder=copy)
    model.save_pretrained(tmp_path / "saved")
    shutil.rmtree(copy)
    assert CaptionSummarizer.from_pretrained(tmp_path / "saved").score(["a dog"]) == model.score(["a dog"])
    assert not any(name.startswith("encoder") for name in CASES["summarizer"].build(toy, data).state_dict())


def test_candidates_without_references_are_reported(toy, tmp_path):
    (tmp_path / "few.json").write_text(json.dumps({"train0": "A dog."}))
    with pytest.raises(VidparaError, match="47 of 48 videos have no reference"):
        CandidateDataModule(toy / "train.json", tmp_path / "few.json").setup()


def test_the_command(summarizer, toy, run, tmp_path):
    summarizer.save_pretrained(tmp_path / "model")
    (tmp_path / "lines.txt").write_text("\n".join([world.NOISE[0], "A dog runs up a hill", world.NOISE[1]]))
    flags = "--model", tmp_path / "model"
    assert run("summarize", tmp_path / "lines.txt", *flags, "--max-sentences", 1)[:2] == (0, "A dog runs up a hill.\n")
    assert len(json.loads(run("summarize", toy / "test.json", *flags, "--format", "json")[1])["results"]) == 9
    assert run("summarize", toy / "test.json", *flags, "--format", "vtt", "--output", tmp_path / "out")[0] == 0
    assert run("summarize", tmp_path / "out/test0.vtt", *flags)[1] == f"{' '.join(world.SENTENCES[:2])}\n"


def test_the_command_joins_cues_reads_columns_and_overwrites_nothing(summarizer, run, tmp_path):
    summarizer.save_pretrained(tmp_path / "model")
    (subtitles := tmp_path / "subs").mkdir()
    flags = "--model", tmp_path / "model"
    cues = ["A dog runs up", "a hill. The cook", "[Music]", "stirs hot soup."]
    srt = "".join(f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{cue}\n\n" for n, cue in enumerate(cues))
    (subtitles / "talk.srt").write_text(srt)
    (subtitles / "talk.txt").write_text("My notes.")
    assert run("summarize", subtitles / "talk.srt", *flags)[1] == "A dog runs up a hill. The cook stirs hot soup.\n"
    assert run("summarize", subtitles, *flags, "--max-words", 5)[1] == "The cook stirs hot soup.\n"
    for output in (subtitles / "talk.srt", subtitles):
        assert run("summarize", subtitles, *flags, "--output", output)[0] == 1
    assert [(subtitles / name).read_text() for name in ("talk.srt", "talk.txt")] == [srt, "My notes."]

    (tmp_path / "table.csv").write_text("Film,What happens\na,A dog runs.\n")
    columns = "--columns", "video=Film", "sentence=What happens"
    assert run("summarize", tmp_path / "table.csv", *flags, *columns)[1] == "A dog runs.\n"


def test_the_command_keeps_the_speech_mark_and_loses_nothing_to_a_video_that_fails(
    summarizer, run, tmp_path, monkeypatch
):
    def write(**videos):
        rows = {video: [{"sentence": text, "heard": True} for text in texts] for video, texts in videos.items()}
        (tmp_path / "in.json").write_text(json.dumps({"results": rows}))
        status, _, errors = run("summarize", tmp_path / "in.json", "--model", tmp_path / "model", "--output", output)
        return status, errors, {paragraph.video_id: paragraph.text for paragraph in export.load_all(output)}

    summarizer.save_pretrained(tmp_path / "model")
    output = tmp_path / "all.json"
    write(a=["One."], b=["Two."], c=["Three."])
    monkeypatch.setattr("vidpara.text.fragments.MAX_CAPTIONS", 2)
    status, errors, saved = write(a=["Four."], b=["Too.", "Many.", "Sentences."], c=["Five."])
    assert (status, saved) == (1, {"a": "[Speech: Four.]", "b": "[Speech: Two.]", "c": "[Speech: Five.]"})
    assert "in.json, video b: 3 sentences are over the limit" in errors


def test_dicts_come_back_exactly_as_given(summarizer):
    given = [
        {"text": " He presses the [Start] button.", "start": 0, "end": 2},
        {"text": "a dog runs", "start": 2, "end": 3, "heard": True, "speaker": "Ana"},
        {"sentence": "the cook stirs hot soup. It boils.", "timestamp": (3, 4)},
    ]
    assert [(c.text, c.start, c.heard, c.speaker) for c in summarizer.summarize(given, 3).captions] == [
        (" He presses the [Start] button.", 0, False, None),
        ("a dog runs", 2, True, "Ana"),
        ("the cook stirs hot soup. It boils.", 3, False, None),
    ]


def test_an_unknown_option_lists_the_real_ones(summarizer):
    with pytest.raises(VidparaError, match=r"no option max_length\. It has: max_sentences, blocking"):
        summarizer.summarize(["A dog."], max_length=3)


def test_forward_takes_lists_of_captions(summarizer):
    documents = [list(map(Caption, world.SENTENCES)), [Caption(world.NOISE[0])]]
    logits, mask = summarizer.eval()(documents)
    expected = [score for captions in documents for score in summarizer.score(captions)]
    assert logits.sigmoid()[mask].tolist() == pytest.approx(expected, abs=1e-5)


def test_a_recognizers_whole_result_is_joined_into_sentences(summarizer):
    segments = [{"id": 0, "text": " A dog runs", "start": 0, "end": 2}, {"text": " up a hill.", "timestamp": (2, 3)}]
    for key in ("segments", "chunks"):
        paragraph = summarizer.summarize({"text": " A dog runs up a hill.", key: segments})
        assert [(c.text, c.start, c.end) for c in paragraph.captions] == [(world.SENTENCES[1], 0, 3)]
    steps = [{"text": "stir soup", "start": 0, "end": 2}, {"text": "open a door", "start": 2, "end": 3}]
    assert summarizer.summarize(steps).text == "stir soup. open a door."
    for times in ({"start": "0:01"}, {"start": 2, "end": 1}, {"end": float("nan")}, {"timestamp": [1]}):
        with pytest.raises(VidparaError, match="'A dog' has the times"):
            summarizer.summarize([{"text": "A dog", **times}])


def test_text_that_the_encoder_cannot_read_is_not_judged_by_it(toy, data):
    model = CASES["summarizer"].build(toy, data)
    foreign = ["他打开了门。", "她喝着茶水。", "Собака бежит."]
    with pytest.warns(VidparaWarning, match="summarizer-multilingual"):
        paragraph = model.summarize([*foreign, *world.SENTENCES[:2], foreign[0]], same_meaning=0.999)
    assert [caption.text for caption in paragraph.captions] == [*foreign, *world.SENTENCES[:2]]
    readable = model.score(world.SENTENCES[:2])
    assert [caption.score for caption in paragraph.candidates[:5]] == pytest.approx([sum(readable) / 2] * 3 + readable)
    with pytest.raises(VidparaError, match="cannot read the script of most"):
        model.check_data(CandidateDataModule({"a": foreign}, [{"video": "a", "sentence": foreign[0]}], val=0))


@pytest.mark.hub
def test_the_pretrained_model_drops_repeats_and_nothing_else():
    summarizer = CaptionSummarizer.from_pretrained()
    different = [
        ["The light turns on.", "The light turns off."],
        ["The dog chases the cat.", "The cat chases the dog."],
        [
            "Add the chopped onions to the hot pan and stir well.",
            "Add the chopped carrots to the hot pan and stir well.",
        ],
    ]
    assert [len(paragraph.captions) for paragraph in summarizer.summarize(different)] == [2] * 3
    same = [
        ["A man is playing a guitar.", "A man plays the guitar."],
        ["Two kids are playing soccer.", "Two children play soccer."],
    ]
    assert [len(paragraph.captions) for paragraph in summarizer.summarize(same)] == [1] * 2


@pytest.mark.slow
@pytest.mark.hub
def test_the_papers_summarizer_takes_a_step_beyond_berts_512_positions(data):
    captions = tuple(Caption(f"A man in a red coat throws ball number {n} to a dog.") for n in range(36))
    long = data.with_splits(train=[data.splits["train"][0]._replace(candidates=captions)], val=[])
    model = CaptionSummarizer.for_data(long, "paper")
    lengths = []
    model.encoder.trained.register_forward_hook(lambda _, __, out: lengths.append(out.last_hidden_state.shape[1]))
    world.trainer().fit(model, long)
    positions = model.encoder.trained.embeddings.position_embeddings.weight
    assert lengths == [576]
    assert positions.isfinite().all()
    assert not positions[570].equal(positions[579]), "the new rows train"
