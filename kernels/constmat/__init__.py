"""Kernels for C = alpha A B + beta C, where A is small and constant. matrices.py is the way in."""
