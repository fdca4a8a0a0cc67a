"""The Ray job."""
