"""Training and fine-tuning of the keyframe model that the presets use."""
