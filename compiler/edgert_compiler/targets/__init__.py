"""The processors that edgert compiles for. Every stage may read them."""
