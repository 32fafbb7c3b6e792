"""Token ids to token ids: opening a model, searching with it, and passes over given targets."""
