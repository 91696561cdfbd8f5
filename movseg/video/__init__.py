"""Reading frames from files, image directories, arrays and live sources, and writing videos."""
