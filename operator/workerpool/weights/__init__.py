"""The `weights` container: it fills a node's cache with models and adapters, and holds them while its pod lives."""
