"""What a model is for: its task, preprocessing, labels and samples."""
