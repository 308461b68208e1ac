"""Terminals that a program can run in."""
