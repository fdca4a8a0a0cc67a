"""Has running engines load and unload LoRA adapters, and routes to an adapter once every serving engine has it.

Start with step.py. engines.py says which engines must wait, and status.py which version of an adapter is served.
"""
