"""Reading captions, annotations and tables as people and other programs save them."""
