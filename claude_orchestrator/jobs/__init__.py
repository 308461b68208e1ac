"""The job store and the keeper. Nothing here knows of Claude or git."""
