"""Compares `movseg scan` with `movseg segment` and DVR-Scan."""
