"""hipcc, the embedded clang, nvcc and Triton, behind one interface."""
