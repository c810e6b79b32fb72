"""Graph mode: trace a function once, simplify it, plan its memory, replay its launches."""
