"""Time routes on a GPU, and decide whether two times differ."""
