"""Generates labeled video scenes from images with object masks."""
