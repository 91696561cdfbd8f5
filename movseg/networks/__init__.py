"""Neural networks, their weights files and their inference runtimes."""
