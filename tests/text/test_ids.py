from vidpara.text.ids import IdIndex


def test_the_name_that_results_give_to_a_namesake_finds_its_file():
    index = IdIndex(["all/day1/cam.mp4", "all/day2/cam.mp4"])
    assert [index.find(name) for name in ("day1__cam.mp4", "all__day2__cam", "day3__cam")] == [
        "all/day1/cam.mp4",
        "all/day2/cam.mp4",
        None,
    ]
