import pytest

from vidpara import VidparaError
from vidpara.storage.text_files import read_json, read_text


@pytest.mark.parametrize("text", ["Bread for €3.", "Я иду.", "Zoé", "猫"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_utf8_is_read_as_it_is(text, encoding, newline, tmp_path):
    (path := tmp_path / "a.txt").write_text(f"{text}\n", encoding, newline=newline)
    assert read_text(path) == f"{text}\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Zoé", "cp1252"), ("Я иду.", "cp1251"), ("猫が寝る", "shift_jis"), ("Hi", "utf-16"), ("Hi", "utf-16-le")],
)
def test_any_other_encoding_is_refused_until_it_is_named(text, encoding, tmp_path):
    (path := tmp_path / "a.txt").write_text(text, encoding)
    with pytest.raises(VidparaError, match=r"a\.txt: not UTF-8 text.*encoding=.utf-16"):
        read_text(path)
    assert read_text(path, encoding) == text


@pytest.mark.parametrize(("encoding", "cause"), [("utf-16", "not utf-16 text"), ("klingon", "no text encoding")])
def test_a_wrong_encoding_is_refused(encoding, cause, tmp_path):
    (path := tmp_path / "a.txt").write_text("Café", "cp1252")
    with pytest.raises(VidparaError, match=cause):
        read_text(path, encoding)


def test_no_encoding_is_advised_where_none_can_be_given(tmp_path):
    (path := tmp_path / "a.json").write_text('"Café"', "cp1252")
    with pytest.raises(VidparaError, match=r"Save it as UTF-8\.$"):
        read_json(path)
