"""What a pass knows: the pods, nodes and other objects, read into values that never change."""
