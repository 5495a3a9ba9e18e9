"""From faces to names: the pipeline, and the gallery that it is matched against."""
