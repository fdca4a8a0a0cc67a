"""Where tests publish models and adapters: a local hub and a real S3 server. Both count the bytes that they send."""
