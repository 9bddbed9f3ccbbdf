"""Reading a text file of one caption a line, and refusing text that is really something else."""

import re

from vidpara.errors import DataError
from vidpara.records import Caption

_NOT_PROSE = {  # A file is refused if at least half of its lines match one of these.
    r"[\[(]?\d+:\d\d|\d+(\.\d+)?[\s,;-]+\d+(\.\d+)?[\s,;]": (
        "its lines begin with times, in no subtitle format that vidpara reads. "
        "Convert it to SRT, or to a table with the header start,end,text"
    ),
    r"[^\t]*\S\t+\S|\S+ [\d.]+ [\d.]+##|\S+\.(?i:mp4|mov|avi|mkv|webm)[,;:| ]": (
        "its lines are rows of a table, and there is no header. "
        "Save it as CSV or TSV, with a first row such as video,sentence"
    ),
}
_MARKUP = re.compile(r"<\?xml|<!doctype|<(html|transcript|timedtext)\b|\{\\rtf|%PDF", re.IGNORECASE)


def parse_lines(text: str, name: str) -> list[Caption]:
    """Return a caption for each line that is not blank."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if _MARKUP.match(lines[0]):
        raise DataError(f"{name}: it is XML, HTML, RTF or PDF, not plain text. Save it as plain text, CSV or SRT.")
    for pattern, problem in _NOT_PROSE.items():
        if sum(re.match(pattern, line) is not None for line in lines) >= max(len(lines) / 2, 2):
            raise DataError(f"{name}: {problem}.")
    return [Caption(line) for line in lines]
