"""What a caller may ask of Claude: the shared options, and the values that they take."""
