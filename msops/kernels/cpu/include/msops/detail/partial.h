// Loads and stores of a vector's first lanes, which touch no byte beyond them.
#pragma once

#include <msops/detail/lanes.h>

// AddressSanitizer cannot see into assembly, so under it every lane is an ordinary access.
#if defined(__SANITIZE_ADDRESS__)
#define MSOPS_CHECKED_ACCESS 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define MSOPS_CHECKED_ACCESS 1
#endif
#endif

namespace msops::detail {

template <int Size>
struct Bytes { char bytes[Size]; };

template <class V>
MSOPS_INLINE V read_first(const void* p, int count) {
  using T = Element<V>;
  constexpr bool kOneRegister = sizeof(V) >= 16 && sizeof(V) <= kHardwareBytes;
  V result{};
#if defined(MSOPS_AVX512) && !defined(MSOPS_CHECKED_ACCESS)
  if constexpr (kOneRegister) {
    const uint64_t mask = __builtin_ia32_bzhi_di(~uint64_t{0}, count * sizeof(T));
    asm("vmovdqu8 %1, %0%{%2%}%{z%}"
        : "=v"(result)
        : "m"(*static_cast<const Bytes<sizeof(V)>*>(p)), "Yk"(mask));
    return result;
  }
#elif defined(MSOPS_AVX2) && !defined(MSOPS_CHECKED_ACCESS)
  if constexpr (kOneRegister && sizeof(T) >= 2) {
    const auto words = first_lanes<Vec<int32_t, sizeof(V) / 4>>(count * int{sizeof(T)} / 4);
    asm("vmaskmovps %1, %2, %0"
        : "=x"(result)
        : "m"(*static_cast<const Bytes<sizeof(V)>*>(p)), "x"(words));
    if (sizeof(T) == 2 && count & 1) {
      const V last = splat<V>(static_cast<const T*>(p)[count - 1]);
      result = iota<V>() == splat<V>(count - 1) ? last : result;
    }
    return result;
  }
#endif
  (void)kOneRegister;
  for (int i = 0; i < lanes_of<V>; ++i) {
    if (i < count) result[i] = static_cast<const T*>(p)[i];
  }
  return result;
}

// Writes fewer lanes than there are, in pieces of falling size. AVX2's masked store is slower.
template <class T, class V>
MSOPS_INLINE void write_pieces(T* p, V v, int count) {
  constexpr int kHalf = lanes_of<V> / 2;
  if constexpr (kHalf == 1) {
    if (count & 1) *p = v[0];
  } else {
    auto rest = low_half(v);
    if (count & kHalf) {
      write(p, rest);
      p += kHalf;
      rest = high_half(v);
    }
    write_pieces(p, rest, count);
  }
}

template <class V>
MSOPS_INLINE void write_first(void* p, V v, int count) {
#if defined(MSOPS_AVX512) && !defined(MSOPS_CHECKED_ACCESS)
  if constexpr (sizeof(V) >= 16 && sizeof(V) <= kHardwareBytes) {
    const uint64_t mask = __builtin_ia32_bzhi_di(~uint64_t{0}, count * sizeof(Element<V>));
    auto& memory = *static_cast<typename Vector<char, sizeof(V)>::Unaligned*>(p);
    asm("vmovdqu8 %1, %0%{%2%}" : "+m"(memory) : "v"(v), "Yk"(mask));
    return;
  }
#endif
  if (count == lanes_of<V>) write(p, v);
  else write_pieces(static_cast<Element<V>*>(p), v, count);
}

}  // namespace msops::detail
