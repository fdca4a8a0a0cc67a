"""LoRA adapters, which engines load without a restart."""
