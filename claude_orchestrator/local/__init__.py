"""Headless runs."""
