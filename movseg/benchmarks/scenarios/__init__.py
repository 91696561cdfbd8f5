"""Generated clips of the conditions that DAVIS lacks. The generator shares no code with training."""
