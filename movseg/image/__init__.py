"""Single images: file I/O, resizing and drawing."""
