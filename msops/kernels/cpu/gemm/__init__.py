"""Matrix products, and the microkernel that convolution shares with them."""
