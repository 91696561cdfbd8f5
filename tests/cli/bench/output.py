def get_table_rows(stdout: str) -> list[str]:
    """Return the lines of `stdout` with each run of whitespace collapsed to one space."""
    return [" ".join(line.split()) for line in stdout.splitlines()]
