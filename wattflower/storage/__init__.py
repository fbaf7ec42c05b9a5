"""The name, schema, reader and writer of every stored file."""
