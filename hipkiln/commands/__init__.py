"""One file for each `hipkiln` command, with `configure(parser)` and `run(options)`."""
