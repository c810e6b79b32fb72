// Barriers, fences and the other operations in which threads meet. Part of language.h.
#pragma once

#pragma GCC visibility push(default)
extern "C" {
__attribute__((nomerge)) int msops_sim_barrier(int line, int vote);
unsigned long long msops_sim_shuffle(unsigned mask, unsigned long long value, int source);
unsigned msops_sim_ballot(unsigned mask, int vote);
unsigned msops_sim_active_lanes();
void msops_sim_sync_warp(unsigned mask);
void msops_sim_atomic_read(void* old, const volatile void* at, size_t size, int flags);
void msops_sim_atomic_write(volatile void* at, const void* value, size_t size);
void msops_sim_fence(bool in_block);
void msops_sim_named_barrier(int id, int threads, bool wait);
void msops_sim_async_begin(void* to, size_t size);
void msops_sim_async_end(void* to, size_t size);
int msops_sim_space(const void* pointer);
}
#pragma GCC visibility pop

namespace msops_sim {

template <class T>
inline T shuffle(unsigned mask, T value, int source) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  return bits<T>(msops_sim_shuffle(mask, bits<unsigned long long>(value), source));
}

// What an atomic operation says about the plain accesses around it.
enum AtomicFlags { kCounts = 1, kInBlock = 2 };

// No thread is suspended between the read and the write, so together they are atomic.
template <class T, class Update>
inline T atomic(T* address, Update update, int flags = 0) {
  T old;
  msops_sim_atomic_read(&old, address, sizeof(T), flags);
  T result = update(old);
  msops_sim_atomic_write(address, &result, sizeof(T));
  return old;
}

}  // namespace msops_sim

#define __syncthreads() void(msops_sim_barrier(__LINE__, 0))
#define __syncthreads_count(vote) msops_sim_barrier(__LINE__, (vote) != 0)
#define __syncthreads_or(vote) int(msops_sim_barrier(__LINE__, (vote) != 0) != 0)
#define __syncthreads_and(vote) int(msops_sim_barrier(__LINE__, !(vote)) == 0)
inline void __syncwarp(unsigned mask = ~0u) { msops_sim_sync_warp(mask); }
inline void __threadfence() { msops_sim_fence(false); }
inline void __threadfence_block() { msops_sim_fence(true); }
inline void __threadfence_system() { __threadfence(); }
inline unsigned __activemask() { return msops_sim_active_lanes(); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return msops_sim_ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return msops_sim_ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return msops_sim_ballot(mask, !vote) == 0; }

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return msops_sim::shuffle(mask, value, (msops_sim::lane() & -width) | (source & (width - 1)));
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned me = msops_sim::lane();
  return msops_sim::shuffle(mask, value, me % width >= delta ? me - delta : me);
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned me = msops_sim::lane();
  return msops_sim::shuffle(mask, value, me % width + delta < unsigned(width) ? me + delta : me);
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int me = msops_sim::lane();
  return msops_sim::shuffle(mask, value, (me ^ flip) <= (me | (width - 1)) ? me ^ flip : me);
}
