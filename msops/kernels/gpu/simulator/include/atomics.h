// The atomic functions, at each scope.
#pragma once

namespace msops_sim {

template <class T>
inline T sum(T a, T b) {
  return a + b;
}
inline int sum(int a, int b) { return unsigned(a) + unsigned(b); }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

}  // namespace msops_sim

#define MSOPS_SIM_SCOPED_ATOMIC(name, flags, result)                              \
  template <class T>                                                              \
  inline T name(T* address, msops_sim::Same<T> value) {                           \
    return msops_sim::atomic(address, [=](T old) -> T { return result; }, flags); \
  }
#define MSOPS_SIM_ATOMIC(name, flags, result)           \
  MSOPS_SIM_SCOPED_ATOMIC(name, flags, result)          \
  MSOPS_SIM_SCOPED_ATOMIC(name##_system, flags, result) \
  MSOPS_SIM_SCOPED_ATOMIC(name##_block, flags | msops_sim::kInBlock, result)

MSOPS_SIM_ATOMIC(atomicAdd, msops_sim::kCounts, msops_sim::sum(old, value))
MSOPS_SIM_ATOMIC(atomicSub, msops_sim::kCounts, old - value)
MSOPS_SIM_ATOMIC(atomicInc, msops_sim::kCounts, old >= value ? 0 : old + 1)
MSOPS_SIM_ATOMIC(atomicDec, msops_sim::kCounts, old == 0 || old > value ? value : old - 1)
MSOPS_SIM_ATOMIC(atomicXor, msops_sim::kCounts, old ^ value)
MSOPS_SIM_ATOMIC(atomicMin, 0, value < old ? value : old)
MSOPS_SIM_ATOMIC(atomicMax, 0, value > old ? value : old)
MSOPS_SIM_ATOMIC(atomicAnd, 0, old& value)
MSOPS_SIM_ATOMIC(atomicOr, 0, old | value)
MSOPS_SIM_ATOMIC(atomicExch, 0, value)

// It compares bits, so that it serves any type of 2 to 16 bytes.
#define MSOPS_SIM_ATOMIC_CAS(name, flags)                                            \
  template <class T>                                                                 \
  inline T name(T* address, msops_sim::Same<T> expected, msops_sim::Same<T> value) { \
    using msops_sim::bits, msops_sim::Quad;                                          \
    const auto swap = [=](T old) {                                                   \
      return bits<Quad>(old) == bits<Quad>(expected) ? value : old;                  \
    };                                                                               \
    return msops_sim::atomic(address, swap, flags);                                  \
  }
MSOPS_SIM_ATOMIC_CAS(atomicCAS, 0)
MSOPS_SIM_ATOMIC_CAS(atomicCAS_system, 0)
MSOPS_SIM_ATOMIC_CAS(atomicCAS_block, msops_sim::kInBlock)
