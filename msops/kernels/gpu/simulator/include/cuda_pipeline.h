#pragma once

#include "async_copy.h"

[[gnu::always_inline]] inline void __pipeline_memcpy_async(void* to, const void* from, size_t size,
                                                           size_t zeros = 0) {
  msops_sim::copy_async(to, from, size, size - zeros);
}

inline void __pipeline_commit() { msops_sim_commit_copies(); }

[[gnu::always_inline]] inline void __pipeline_wait_prior(size_t groups) {
  msops_sim::wait_for_copies(groups);
}
