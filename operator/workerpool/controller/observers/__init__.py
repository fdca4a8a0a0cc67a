"""The requests that keep something from one call to the next: counters, a policy's state, or a back-off."""
