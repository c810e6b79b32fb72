"""msops inside other frameworks and calling conventions. Each is imported only when asked for."""
