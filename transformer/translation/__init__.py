"""Text to text. stages.py lists what happens to a line, and translator.py is the way in."""
