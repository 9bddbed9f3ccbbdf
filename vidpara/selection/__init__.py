"""From scored sentences to a paragraph."""
