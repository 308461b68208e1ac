"""The tools for interactive sessions."""
