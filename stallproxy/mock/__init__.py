"""A faulty upstream, shared by `stallproxy mock`, the demo and the tests."""
