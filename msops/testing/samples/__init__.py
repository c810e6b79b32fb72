"""The sample calls of the built-in operators, by family."""
