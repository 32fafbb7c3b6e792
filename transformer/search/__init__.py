"""Search for a model's output. It knows models only as `interface.Stepper`."""
