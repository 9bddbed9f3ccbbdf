"""Chapter lists of ``0:00 Title`` lines, as video sites read them from a description."""

from vidpara.errors import DataError
from vidpara.export.subtitles import clock, timed_sentences
from vidpara.records import Paragraph, Section
from vidpara.text.titles import title_of

# YouTube ignores a list that breaks either rule, or that does not start at 0:00.
FEWEST_CHAPTERS = 3
SHORTEST_CHAPTER = 10  # Seconds.


def to_chapters(paragraph: Paragraph) -> str:
    """Return a line for each section or, if there are too few of those, for each sentence.

    One that would make a chapter too short, or that has the last one's title, belongs to the chapter before it.

    Raises:
        DataError: If the video has too few chapters for YouTube.
    """
    sections = paragraph.sections if len(paragraph.sections) >= FEWEST_CHAPTERS else _sentences_as_sections(paragraph)
    end = max([paragraph.duration or 0.0, *(section.end for section in sections)])
    chapters = [(0, section.title) for section in sections[:1]]
    for title, start, _ in sections[1:]:
        last_start, last_title = chapters[-1]
        if last_start + SHORTEST_CHAPTER <= int(start) <= end - SHORTEST_CHAPTER and title != last_title:
            chapters.append((int(start), title))
    if len(chapters) < FEWEST_CHAPTERS:
        cause = "is too short" if end < FEWEST_CHAPTERS * SHORTEST_CHAPTER else "has too few parts"
        raise DataError(
            f"{paragraph.video_id or 'The video'}: it {cause} for chapters, of which YouTube needs at least "
            f"{FEWEST_CHAPTERS}, each of {SHORTEST_CHAPTER} s or more. Choose another format, such as vtt."
        )
    return "".join(f"{clock(start)} {' '.join(title.split())}\n" for start, title in chapters)


def _sentences_as_sections(paragraph: Paragraph) -> list[Section]:
    """Take the sentences about the picture, or the spoken ones if there are no others."""
    timed = timed_sentences(paragraph, "chapters")
    seen = [(span, caption) for span, caption in timed if not caption.heard]
    return [Section(title_of(caption.sentence), span.start, span.end) for span, caption in seen or timed]
