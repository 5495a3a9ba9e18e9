"""Decides which nodes share a step, and where tensors lie. A generator hands it the candidates and their costs."""
