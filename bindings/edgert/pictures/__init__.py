"""Pictures and frames as callers give them, and drawing on them."""
