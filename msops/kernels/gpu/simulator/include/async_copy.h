// Asynchronous copies into shared memory, for cp.async and the interfaces built on it.
#pragma once

namespace msops_sim {

// Reads `size` aligned bytes in one access.
[[gnu::always_inline]] inline Quad load_bytes(const void* from, int size) {
  switch (size) {
    case 1:
      return *static_cast<const unsigned char*>(from);
    case 2:
      return *static_cast<const unsigned short*>(from);
    case 4:
      return *static_cast<const unsigned*>(from);
    case 8:
      return *static_cast<const Word*>(from);
    default:
      return *static_cast<const Quad*>(from);
  }
}

// The bytes past `source_size` are zero, and are not read.
[[gnu::always_inline]] inline void copy_async(void* to, const void* from, int size,
                                              unsigned source_size) {
  if (source_size > unsigned(size)) msops_sim_fail("cp.async with a src-size over its cp-size");
  if (size_t(to) % size || (source_size && size_t(from) % size)) {
    msops_sim_fail("misaligned cp.async: both addresses must be multiples of its size");
  }
  Quad data = 0;
  if (source_size == unsigned(size)) {
    data = load_bytes(from, size);
  } else if (source_size) {
    Quad part = 0;
    msops_sim_copy(&part, from, source_size);
    data = part;
  }
  msops_sim_async_begin(to, size);
  msops_sim_start_copy(to, data, size);
}

[[gnu::always_inline]] inline void wait_for_copies(int groups_to_leave) {
  for (;;) {
    const Copy copy = msops_sim_finish_copy(groups_to_leave);
    if (!copy.size) return;
    msops_sim_async_end(copy.to, copy.size);
  }
}

}  // namespace msops_sim

#define MSOPS_SIM_COPIES_ASYNC  // So each thread starts with an empty queue.
