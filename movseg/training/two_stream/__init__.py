"""Training of the two-stream model: each stream separately, then the memory on their outputs."""
