from vidpara.training.repeats import for_seed, seed_table

SCORES = {0: {"cider": 10, "my_f1": 1}, 1: {"cider": 12, "my_f1": 1}, 7: {"cider": 17, "my_f1": 1, "meteor": 3}}


def test_the_markdown_table():
    assert seed_table(SCORES).splitlines() == [
        "| Seed | CIDEr | my_f1 |",
        "|---|---:|---:|",
        "| 0 | 10.00 | 1.00 |",
        "| 1 | 12.00 | 1.00 |",
        "| 7 | 17.00 | 1.00 |",
        "| Mean ± SD | 13.00 ± 3.61 | 1.00 ± 0.00 |",  # The root of (9 + 1 + 16) / 2.
    ]
    assert "±" not in seed_table({0: SCORES[0]})


def test_the_latex_table():
    lines = seed_table(SCORES, "latex").splitlines()
    assert lines[:3] == [r"\begin{tabular}{lrr}", r"\toprule", r"Seed & CIDEr & my\_f1 \\"]
    assert lines[-3:] == [r"Mean $\pm$ SD & 13.00 $\pm$ 3.61 & 1.00 $\pm$ 0.00 \\", r"\bottomrule", r"\end{tabular}"]


def test_a_seed_starts_from_its_own_earlier_run_if_there_is_one(tmp_path):
    for saved in ("model", "pipeline/captioner"):
        (own := tmp_path / "seed-1" / saved).mkdir(parents=True)
        assert for_seed(str(tmp_path / saved), 1) == str(own)
        assert for_seed(str(tmp_path / saved), 2) == str(tmp_path / saved)
