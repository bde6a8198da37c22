"""Kernels x archs x params to candidates and routes. Nothing here touches a file or a compiler."""
