// Direct convolution with vectors across the target's channels.
#include "channels.h"

MSOPS_KERNEL(across_channels, const Direct& plan, const Buffers& buffers) {
  pack_if_needed(plan, buffers);
  return convolve(plan, buffers, [&](const Chunk& chunk) { sum_across_channels(plan, chunk); });
}
