"""Reading the chat records on which vision-language models are fine-tuned (LLaVA, LLaMA-Factory, TRL)."""

from typing import Any

from vidpara.errors import DataError
from vidpara.readers.columns import Record

_TURN_KEYS = ("messages", "conversations", "conversation")


def is_conversation(cells: Any) -> bool:
    """Whether a JSON value is a record that holds a list of turns."""
    return isinstance(cells, dict) and any(isinstance(cells.get(key), list) for key in _TURN_KEYS)


def answer_as_caption(record: Record) -> Record:
    """Replace a conversation's turns by a ``sentence``, the assistant's answer, and by any video that they show."""
    turns = [turn for key in _TURN_KEYS for turn in _records_in(record.cells.get(key))]
    answers = [turn for turn in turns if turn.get("role", turn.get("from")) in ("assistant", "gpt", "model")]
    if len(answers) != 1:
        raise DataError(
            f"{record.where}: the conversation has {len(answers)} answers by the assistant, so it is not one "
            "description. Keep one question and one answer in each record."
        )
    answer = answers[0].get("content", answers[0].get("value"))
    if isinstance(answer, list):
        answer = " ".join(part["text"] for part in _records_in(answer) if isinstance(part.get("text"), str))
    parts = [part for turn in turns for part in _records_in(turn.get("content")) if part.get("type") == "video"]
    videos = [part[key] for part in parts for key in ("video", "path", "url") if part.get(key)]
    cells = {key: cell for key, cell in record.cells.items() if key not in _TURN_KEYS}
    return Record(record.where, cells | {"sentence": answer} | ({"video": videos} if videos else {}))


def _records_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
