"""The flags that say how to read a file."""

from vidpara.cli.flags import add_columns as add_columns
from vidpara.cli.flags import add_encoding as add_encoding
