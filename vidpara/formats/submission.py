"""The ActivityNet challenge's submission format, which other people's scorers read."""

from collections.abc import Iterable
from typing import Any

from vidpara.records import Caption, Segment


def submission(results: dict[str, Any]) -> dict[str, Any]:
    external = {"used": True, "details": "Written by vidpara, whose models build on pretrained encoders."}
    return {"version": "VERSION 1.0", "external_data": external, "results": results}


def entries(items: Iterable[Any]) -> list[Any]:
    """Write one video's captions or proposals. Anything else must be JSON already."""
    return [_entry(item) for item in items]


def _entry(item: Any) -> Any:
    if isinstance(item, Segment):
        return {"segment": _times(item), "score": item.score}
    if isinstance(item, Caption):
        return {"sentence": item.text, **({"timestamp": _times(item.span)} if item.span else {})}
    return item


def _times(span: Segment) -> list[float]:
    return [round(float(span.start), 3), round(float(span.end), 3)]
