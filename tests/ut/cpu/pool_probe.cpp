// Reports where and how the thread pool runs chunks.
#include <sched.h>
#include <unistd.h>

#include <msops/kernel.h>

struct Params { int64_t chunks, microseconds, status; };

// Each chunk's row of the output gets: how often it ran, its worker, and its core.
MSOPS_KERNEL(visit, const Params& p, const msops::Buffers& buffers) {
  msops::parallel_for(p.chunks, [&](int64_t chunk, int worker) {
    int64_t* row = buffers.output<int64_t>(0) + 3 * chunk;
    if (p.microseconds) usleep(p.microseconds);
    msops::parallel_for(2, [&](int64_t inner, int inner_worker) {
      row[0] += inner == 1 && inner_worker == worker;
    });
    row[1] = worker;
#ifdef __linux__
    row[2] = sched_getcpu();
#endif
  });
  return p.status;
}

// Bugs planted for the sanitizers. The workspace holds `size` bytes.

MSOPS_KERNEL(overrun, const int64_t& size, const msops::Buffers& buffers) {
  buffers.workspace<char>()[size] = 1;
  return 0;
}

MSOPS_KERNEL(overflow, const int64_t& size, const msops::Buffers&) {
  volatile int product = static_cast<int>(size) * (1 << 30);
  return product;
}

MSOPS_KERNEL(race, const int64_t& size, const msops::Buffers& buffers) {
  msops::parallel_for(size, [&](int64_t, int) {
    usleep(1000);
    ++*buffers.workspace<int>();
  });
  return 0;
}
