"""What the containers of different nodes give each other: a model as it arrives, and compile caches."""
