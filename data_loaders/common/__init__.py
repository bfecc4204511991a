"""Plumbing that every layer uses: storage, the user-error type, and spreadsheet-safe text."""
