"""Finds the events in long recordings and on camera-trap cards, with few network evaluations."""
