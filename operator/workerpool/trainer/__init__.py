"""What runs in a trainer. `engine_list.py` imports nothing of the operator, so it can be copied alone."""
