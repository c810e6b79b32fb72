// The less common intrinsics: on integers, on warps and on address spaces.
#pragma once

inline int __mulhi(int x, int y) { return 1ll * x * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return static_cast<__int128>(x) * y >> 64; }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mul24(int x, int y) {
  return 1ll * (int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8);
}
inline int __hadd(int x, int y) { return (0ll + x + y) >> 1; }
inline int __rhadd(int x, int y) { return (1ll + x + y) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (0ll + x + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (1ll + x + y) >> 1; }
inline unsigned __sad(int x, int y, unsigned z) { return abs(0ll + x - y) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return abs(0ll + x - y) + z; }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int i = 0; i < 64; ++i) reversed = reversed << 1 | (x >> i & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline unsigned short __nv_bswap16(unsigned short x) { return __builtin_bswap16(x); }
inline unsigned __nv_bswap32(unsigned x) { return __builtin_bswap32(x); }
inline unsigned long long __nv_bswap64(unsigned long long x) { return __builtin_bswap64(x); }

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) << min(shift, 32u) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) >> min(shift, 32u);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift & 31);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift & 31);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= unsigned((1ull * high << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  }
  return result;
}

// The position of the offset-th set bit, counting up or down from `base`.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return mask >> base & 1 ? base : ~0u;
  int left = abs(offset);
  for (unsigned at = base; at < 32; at += offset > 0 ? 1 : -1) {
    if (mask >> at & 1 && --left == 0) return at;
  }
  return ~0u;
}

namespace msops_sim {

// The i-th of the small integers in a word.
template <class Item>
inline long long item(unsigned word, int i) {
  return Item(word >> 8 * sizeof(Item) * i);
}

// All of a's items, with b's bytes from `first` on.
template <class A, class B>
inline unsigned dot(unsigned a, unsigned b, int first, unsigned sum) {
  for (int i = 0; i < int(4 / sizeof(A)); ++i) sum += item<A>(a, i) * item<B>(b, first + i);
  return sum;
}

}  // namespace msops_sim

inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return msops_sim::bits<double>(1ull * high << 32 | unsigned(low));
}

inline long long clock64() { return msops_sim_clock(); }
inline clock_t clock() { return msops_sim_clock(); }
inline void __nanosleep(unsigned) {}
inline void __prof_trigger(int) {}

// Warps and barriers.

inline int __uni_sync(unsigned mask, int vote) {
  const bool any = __any_sync(mask, vote), all = __all_sync(mask, vote);
  return any == all;
}

template <class T>
inline unsigned __match_any_sync(unsigned mask, T value) {
  return msops_sim_match(mask, msops_sim::bits<msops_sim::Word>(value));
}

template <class T>
inline unsigned __match_all_sync(unsigned mask, T value, int* same) {
  const unsigned peers = __match_any_sync(mask, value);
  *same = peers == __ballot_sync(mask, 1);
  return *same ? mask : 0;
}

#define MSOPS_SIM_REDUCE(name, T, reduction)                       \
  inline T __reduce_##name##_sync(unsigned mask, T value) {        \
    return T(msops_sim_reduce(mask, value, msops_sim::reduction)); \
  }
MSOPS_SIM_REDUCE(add, int, kSum)
MSOPS_SIM_REDUCE(min, int, kLeast)
MSOPS_SIM_REDUCE(max, int, kGreatest)
MSOPS_SIM_REDUCE(add, unsigned, kSum)
MSOPS_SIM_REDUCE(min, unsigned, kLeast)
MSOPS_SIM_REDUCE(max, unsigned, kGreatest)
MSOPS_SIM_REDUCE(and, unsigned, kAll)
MSOPS_SIM_REDUCE(or, unsigned, kAny)
MSOPS_SIM_REDUCE(xor, unsigned, kParity)

namespace msops_sim {

// Barrier 0 is that of __syncthreads. With no count, the whole block takes part.
[[gnu::always_inline]] inline void barrier(int line, unsigned id, bool wait, unsigned threads = 0) {
  const unsigned block = (blockDim.x * blockDim.y * blockDim.z + 31) / 32 * 32;
  if (id) {
    msops_sim_named_barrier(id, threads ? threads : block, wait);
  } else if (wait && (!threads || threads == block)) {
    msops_sim_barrier(line, 0);
  } else {
    msops_sim_fail("the simulator lacks barrier 0 for a part of a block: use one of 1 to 15");
  }
}

}  // namespace msops_sim

#define __barrier_sync(id) msops_sim::barrier(__LINE__, id, true)
#define __barrier_sync_count(id, threads) msops_sim::barrier(__LINE__, id, true, threads)

// Address spaces. Only shared memory has addresses of its own, which fit 32 bits.

namespace msops_sim {

enum Space { kGlobal, kShared, kLocal, kOtherSpace };

// Where dynamic shared memory and the anchor appear. There is room for the guards around each.
constexpr size_t kDynamicWindow = 1 << 24, kStaticWindow = 1 << 26, kGuard = 1 << 16;
constexpr size_t kMostDynamicBytes = 227 * 1024;

}  // namespace msops_sim

inline size_t __cvta_generic_to_shared(const volatile void* pointer) {
  using namespace msops_sim;
  const size_t address = size_t(pointer), offset = address - size_t(msops_sim_dynamic_shared);
  if (offset + kGuard < kMostDynamicBytes + 2 * kGuard) return kDynamicWindow + offset;
  return kStaticWindow + address - size_t(&msops_sim_shared_anchor);
}

inline void* __cvta_shared_to_generic(size_t address) {
  using namespace msops_sim;
  return reinterpret_cast<void*>(address < 2 * kDynamicWindow
                                     ? size_t(msops_sim_dynamic_shared) + address - kDynamicWindow
                                     : size_t(&msops_sim_shared_anchor) + address - kStaticWindow);
}

inline unsigned __nvvm_get_smem_pointer(void* pointer) { return __cvta_generic_to_shared(pointer); }

#define MSOPS_SIM_SPACE(space)                                                             \
  inline size_t __cvta_generic_to_##space(const void* pointer) { return size_t(pointer); } \
  inline void* __cvta_##space##_to_generic(size_t address) {                               \
    return reinterpret_cast<void*>(address);                                               \
  }
MSOPS_SIM_SPACE(global)
MSOPS_SIM_SPACE(local)
MSOPS_SIM_SPACE(constant)
MSOPS_SIM_SPACE(grid_constant)

inline unsigned __isGlobal(const void* p) { return msops_sim_space(p) == msops_sim::kGlobal; }
inline unsigned __isShared(const void* p) { return msops_sim_space(p) == msops_sim::kShared; }
inline unsigned __isLocal(const void* p) { return msops_sim_space(p) == msops_sim::kLocal; }
