"""Users' tables, JSON and subtitles: from a file to timed captions."""
