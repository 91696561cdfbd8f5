"""`--include` and `--exclude`: SAM 2.1 tracks a clicked object through its shot, to add or remove it."""
