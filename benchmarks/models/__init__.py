"""Whole PyTorch models through `torch.compile(backend="msops")`, beside the peers."""
