"""What to do about pods that the scheduler cannot place."""
