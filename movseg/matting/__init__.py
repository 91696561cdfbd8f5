"""Alpha mattes and foreground colors from a frame and its binary mask."""
