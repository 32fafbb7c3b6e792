"""Writes a translator for CTranslate2. `pretrained/` does so for transformers."""
