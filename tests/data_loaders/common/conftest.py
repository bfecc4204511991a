from tests.gcs import gcs, new_address  # noqa: F401
