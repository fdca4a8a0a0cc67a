"""The short-lived process that talks to a hub or a bucket. The clients take 60 MB and a second to import."""
