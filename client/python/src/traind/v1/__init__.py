"""The API's messages, generated from proto/traind/v1."""
