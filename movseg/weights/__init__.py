"""The default weights files, installed as package data."""
