"""Generated videos, data sets and models for the tests."""
