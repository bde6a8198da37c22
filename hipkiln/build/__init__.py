"""Content keys, the cache, hash manifests and the generated dispatch module."""
