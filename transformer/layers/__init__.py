"""The parts of a Transformer: plain functions under thin Flax modules."""
