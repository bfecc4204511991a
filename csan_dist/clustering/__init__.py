"""KAPC: groups tagged images without labels. See docs/kapc.md."""
