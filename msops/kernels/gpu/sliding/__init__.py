"""What pooling and convolution share."""
