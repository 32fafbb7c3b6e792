"""Pictures. Each function takes plain arrays and labels, and returns a matplotlib Figure."""
