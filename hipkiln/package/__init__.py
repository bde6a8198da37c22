"""What `doit package` ships: a wheel, the routes as JSON and as a C header, and hipfire's layout."""
