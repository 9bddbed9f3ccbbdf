"""From a chat model's answer to whole sentences: no reasoning, pleasantries, refusals or Markdown."""

import re
from collections.abc import Iterable
from dataclasses import replace

from vidpara.records import FULL_STOPS, Caption
from vidpara.text.tokens import split_sentences

# The prompt may have opened the reasoning, so only its end is looked for.
_REASONING = re.compile(r"\A.*(?:</think(?:ing)?>|\[/THINK\]|<channel\|>|◁/think▷)", re.DOTALL)
_OPEN_REASONING = re.compile(r"\s*(?:<think(?:ing)?>|\[THINK\]|<\|channel>|◁think▷)")
_ANSWER_TAG = re.compile(r"</?answer>|<\|(?:begin|end)_of_box\|>")
_THINKING_ALOUD = re.compile(
    r"\W*(?:(?:okay|ok|alright|got it|so|hmm)\W+)*"
    r"(?:the user (?:wants|asks|asked|is asking)|let me|let's|(?:I|we) need to|so I|thinking process)\b",
    re.IGNORECASE,
)
_GREETING = re.compile(
    r"\A(?:[*_]*(?:"
    r"(?:sure(?: thing)?|certainly|of course|absolutely|ok(?:ay)?|alright|got it|no problem)(?:[!.,:]|\s*[–—]|\Z)"
    r"|¡?\w{1,10}(?: \w{1,10})? ?[!！](?=\s*[^\s*_])"  # "Bien sûr !" and its like in any language, before an answer.
    r"|I(?:['’]d be|['’]m| am| would be) (?:happy|glad) to [^.!:\n]*[.!:]|I can (?:help|do that)\b[^.!:\n]*[.!:]"
    r"|(?:caption|description|answer):"
    r"|here(?:['’]s| is| it is| are| you go)\b[^.!:\n]*:(?!\d)"
    r"|here(?:['’]s| is) [^.!:\n]*\b(?:description|caption|sentence|summary)\b[^.!:\n]*[.!]"
    r")[*_]*\s*)+",
    re.IGNORECASE,
)
_FAREWELL = re.compile(
    r"(?<=[.!?\n])\s*(?:let me know|(?:I )?hope (?:this|that) helps|would you like|is there anything else|feel free)\b"
    r'[^"]*\Z',
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"[\s*_]*(?:unfortunately,? )?(?:"
    r"(?:I['’]m|I am) (?:\w+ )?(?:sorry|afraid)|sorry\b|I apologi[sz]e|(?:my )?apologies|as an? (?:AI|language model)\b"
    r"|I(?: can['’]?t| cannot| can not| won['’]t| will not| do not| don['’]t|(?:['’]m| am) (?:unable|not))\b"
    r"|no (?:image|picture|video)s? (?:was|were|ha\w+ been) "
    r"|please (?:upload|provide|attach) (?:the|an?) (?:image|video)"
    r"|(?:je suis )?désolé|lo siento|(?:es )?tut mir leid|mi dispiace|desculpe|извините|很?抱歉|对不起|申し訳)",
    re.IGNORECASE,
)
_PREAMBLE = re.compile(
    r"^(?:(?:in )?(?:the|this) (?:video|image|clip|scene)s?(?:,| shows?| depicts?| features?| captures?)"
    r"|the main action(?: (?:in|of) (?:the|this) \w+)?(?: is(?: that| of)?| involves|:))\s+",
    re.IGNORECASE,
)
_STRAY_MARKS = re.compile(r"\*\*+|`+|(?<!\S)\*(?=\w)")  # Emphasis that the token limit left open.
_CLAUSE_BREAK = re.compile(r"[,;:]| (?:and|while|with|which|who|that|as|but|then|before|after) ")
_AUXILIARY = re.compile(r"\b(?:is|are|was|were|has|have|can|appears?|seems?)\b")
_LACKS_IS = re.compile(r"^((?:An?|The) (?:\w+ )?(?:person|man|woman|child|boy|girl|dog|cat|hand)) (?=\w+ing\b)")
_LABEL = re.compile(r"^(?:An? (?:close-up|view|shot) of|(?:Two|Three|Four|Several) (?:\w+ ){0,2}\w+s (?:with|on)) ")


def without_reasoning(reply: str) -> str:
    """Remove a model's marked reasoning, and the tags around its answer. Other text is left exactly as it is."""
    answer = _ANSWER_TAG.sub("", _REASONING.sub("", reply))
    return "" if _OPEN_REASONING.match(answer) else reply if answer == reply else answer.strip()


def bare_answer(reply: str, finished: bool = True) -> str:
    """Remove the reasoning and the pleasantries around a model's answer. Nothing is left if it never got to one."""
    answer = without_reasoning(reply).strip()
    if not finished and _THINKING_ALOUD.match(answer):
        return ""
    return _FAREWELL.sub("", _GREETING.sub("", answer)).strip()


def is_refusal(answer: str) -> bool:
    """Tell whether a model declines or apologises, in place of an answer."""
    return bool(_REFUSAL.match(answer))


def plain_text(answer: str) -> str:
    """Turn a model's Markdown into running text, on one line.

    Headings and code fences go, unless there is nothing else. Each list item becomes a sentence.
    """
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).parse(answer.strip())
    body: list[str] = []
    headings: list[str] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in {"fence", "code_block"}:
            headings.append(plain_text(token.content))
        elif token.type == "inline":
            parts = (" " if part.type.endswith("break") else part.content for part in token.children or [])
            text = _STRAY_MARKS.sub("", "".join(parts)).strip().removeprefix("• ")
            is_heading = (before and before.type == "heading_open") or text.endswith(":")
            (headings if is_heading else body).append(text)
    *whole, last = [text for text in body or headings if text] or [""]
    return " ".join([*(Caption(text).sentence for text in whole), *last.split()])  # The last may have been cut off.


def first_sentences(answer: str, finished: bool, count: int = 1) -> str:
    """Keep up to `count` whole sentences of an answer, without "The video shows". A refusal has none.

    If the model ran out of tokens inside its first sentence, only the unfinished clause is dropped.
    """
    answer = bare_answer(answer, finished)
    if is_refusal(answer) or not re.search(r"\w", answer) or not (sentences := split_sentences(plain_text(answer))):
        return ""
    first, *rest = sentences
    count += first in ("Yes.", "No.")  # That may answer a user's question, but describes nothing.
    first = _PREAMBLE.sub("", first)
    if not (finished or rest or first[-1] in FULL_STOPS) and (breaks := list(_CLAUSE_BREAK.finditer(first))):
        first = first[: breaks[-1].start()]
    whole = rest if finished else [text for text in rest if Caption(text).sentence == text]
    return " ".join([Caption(_with_verb(first[:1].upper() + first[1:])).sentence, *whole[: count - 1]])


def joined_repeats(captions: Iterable[Caption]) -> list[Caption]:
    """Drop empty captions, and join neighbours that have the same text into one that spans both."""
    joined: list[Caption] = []
    for caption in captions:
        if joined and joined[-1].text == caption.text:
            joined[-1] = replace(joined[-1], end=max(joined[-1].end or 0.0, caption.end or 0.0))
        elif caption.text:
            joined.append(caption)
    return joined


def _with_verb(text: str) -> str:
    """Mend the two usual kinds of fragment: "A man sitting down" and "A close-up of a bird"."""
    if _AUXILIARY.search(re.split(r" (?:which|who|that|while) ", text)[0]):
        return text
    if _LABEL.match(text):
        return f"The video shows {text[:1].lower()}{text[1:]}"
    return _LACKS_IS.sub(r"\1 is ", text)
