"""Find the fastest candidate at each `bench` shape, and the range of shapes that it is routed for."""
