"""The fast path: a pretrained encoder in the lowest precision that suits the processor and keeps its vectors."""
