"""KAPC: groups tagged images without labels. See docs/clustering.md."""
