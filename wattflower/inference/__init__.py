"""Using a trained model: loading, prediction, export and compression."""
