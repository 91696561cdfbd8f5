"""Output directories, atomic files, reports and content hashes."""
