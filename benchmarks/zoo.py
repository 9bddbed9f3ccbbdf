"""Measure the shipped summarizer, as from_pretrained loads it."""

import time

from common import hardware, parser, print_scores

from vidpara import CaptionSummarizer
from vidpara.metrics import evaluate
from vidpara.readers.captions import read_entries, read_references


def main() -> None:
    data = parser(__doc__).parse_args().data
    model, videos = CaptionSummarizer.from_pretrained(), read_entries(data / "captions/candidates_test.json")
    print(hardware(), "\n")

    model.summarize(["This loads the encoder."])
    hundred = list(dict.fromkeys(caption.text for entry in videos.values() for caption in entry.captions))[:100]
    began = time.perf_counter()
    model.summarize(hundred)
    print(f"{len(hundred)} new captions take {time.perf_counter() - began:.2f} s.")

    recipes = [entry.captions for entry in read_entries(data / "youcook2/yc2_val_anet_format.json").values()]
    kept = sum(len(paragraph.captions) for paragraph in model.summarize(recipes))
    print(f"It keeps {kept / sum(map(len, recipes)):.1%} of the steps of YouCookII's validation recipes.\n")

    mart = {
        video: model.summarize(e.captions).text
        for video, e in read_entries(data / "captions/mart_youcook2.json").items()
    }
    truth = read_references([data / "youcook2/yc2_val_anet_format_para.json"])
    scored = evaluate(mart, truth, only_predicted=True, metrics=["bleu4", "cider", "rep4"])
    print_scores({"MART's YouCookII captions": scored}, ["bleu4", "rep4"])


if __name__ == "__main__":
    main()
