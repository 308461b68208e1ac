"""Notebook, terminal and HTML views of plain records."""
