"""The short-lived process that talks to a hub or a bucket. Only it imports their large clients."""
