"""Multi-object tracking and classification of the foreground of motion masks."""
