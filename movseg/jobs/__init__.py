"""Jobs that connect an input to an output directory, and the batch runner that schedules them."""
