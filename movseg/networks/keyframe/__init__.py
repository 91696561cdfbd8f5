"""The keyframe model: every trained layer that the presets use.

The encoder, temporal attention, ConvGRU and keyframe decoder run on keyframes only. The frame decoder
runs on every frame. Shapes are in patch grid units (see `config`), and C is `fusion_channels`.
"""
