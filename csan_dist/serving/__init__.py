"""The search service: an HTTP API and a page, over an index that may be updated while it is served."""
