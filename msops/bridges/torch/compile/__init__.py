"""The back end behind `torch.compile(model, backend="msops")`. Start reading at backend.py."""
