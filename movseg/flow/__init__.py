"""Optical flow estimation, flow files and camera motion."""
