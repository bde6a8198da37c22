"""hipcc, the embedded clang and nvcc, behind one interface."""
