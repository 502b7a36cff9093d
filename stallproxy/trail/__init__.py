"""The record of each request, and its readers."""
