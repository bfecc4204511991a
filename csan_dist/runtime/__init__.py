"""The one door to Ray: the session, where workers go, and fanning work out."""
