// The intrinsics that treat a word as two or four small integers, and the DPX ones.
#pragma once

#include "intrinsics.h"

namespace msops_sim {

template <class Item>
inline long long saturate(long long x) {
  constexpr long long kCount = 1ll << 8 * sizeof(Item), kLowest = Item(-1) < 0 ? -kCount / 2 : 0;
  return min(max(x, kLowest), kLowest + kCount - 1);
}

template <class Item, class Function>
inline unsigned each_item(unsigned a, unsigned b, unsigned c, Function function) {
  constexpr int kBits = 8 * sizeof(Item);
  unsigned word = 0;
  for (int i = 0; i < 32 / kBits; ++i) {
    const long long result = function(item<Item>(a, i), item<Item>(b, i), item<Item>(c, i));
    word |= unsigned(result & ((1ll << kBits) - 1)) << kBits * i;
  }
  return word;
}

template <class Item>
inline unsigned distance(unsigned a, unsigned b) {
  unsigned sum = 0;
  for (int i = 0; i < int(4 / sizeof(Item)); ++i) sum += abs(item<Item>(a, i) - item<Item>(b, i));
  return sum;
}

}  // namespace msops_sim

// `result` is an expression of the items x, y and z.
#define MSOPS_SIM_ITEMS(Item, a, b, c, result) \
  msops_sim::each_item<Item>(a, b, c, [](long long x, long long y, long long z) { return result; })
#define MSOPS_SIM_SIMD1(name, Item, result) \
  inline unsigned name(unsigned a) { return MSOPS_SIM_ITEMS(Item, a, 0, 0, result); }
#define MSOPS_SIM_SIMD2(name, Item, result) \
  inline unsigned name(unsigned a, unsigned b) { return MSOPS_SIM_ITEMS(Item, a, b, 0, result); }

#define MSOPS_SIM_SIMD_COMPARE(suffix, Item, op)         \
  MSOPS_SIM_SIMD2(__vcmp##suffix, Item, x op y ? -1 : 0) \
  MSOPS_SIM_SIMD2(__vset##suffix, Item, x op y)

// `sign` is s or u, and n the number of items.
#define MSOPS_SIM_SIMD_SIGNED(sign, n, Item)                                  \
  MSOPS_SIM_SIMD2(__vadd##sign##s##n, Item, msops_sim::saturate<Item>(x + y)) \
  MSOPS_SIM_SIMD2(__vsub##sign##s##n, Item, msops_sim::saturate<Item>(x - y)) \
  MSOPS_SIM_SIMD2(__vavg##sign##n, Item, (x + y + (x + y >= 0)) >> 1)         \
  MSOPS_SIM_SIMD2(__vabsdiff##sign##n, Item, abs(x - y))                      \
  MSOPS_SIM_SIMD2(__vmax##sign##n, Item, max(x, y))                           \
  MSOPS_SIM_SIMD2(__vmin##sign##n, Item, min(x, y))                           \
  MSOPS_SIM_SIMD_COMPARE(ge##sign##n, Item, >=)                               \
  MSOPS_SIM_SIMD_COMPARE(gt##sign##n, Item, >)                                \
  MSOPS_SIM_SIMD_COMPARE(le##sign##n, Item, <=)                               \
  MSOPS_SIM_SIMD_COMPARE(lt##sign##n, Item, <)                                \
  inline unsigned __vsad##sign##n(unsigned a, unsigned b) {                   \
    return msops_sim::distance<Item>(a, b);                                   \
  }

#define MSOPS_SIM_SIMD(n, Item)                                                       \
  MSOPS_SIM_SIMD_SIGNED(s, n, signed Item)                                            \
  MSOPS_SIM_SIMD_SIGNED(u, n, unsigned Item)                                          \
  MSOPS_SIM_SIMD1(__vabs##n, signed Item, abs(x))                                     \
  MSOPS_SIM_SIMD1(__vneg##n, signed Item, -x)                                         \
  MSOPS_SIM_SIMD1(__vabsss##n, signed Item, msops_sim::saturate<signed Item>(abs(x))) \
  MSOPS_SIM_SIMD1(__vnegss##n, signed Item, msops_sim::saturate<signed Item>(-x))     \
  MSOPS_SIM_SIMD2(__vadd##n, Item, x + y)                                             \
  MSOPS_SIM_SIMD2(__vsub##n, Item, x - y)                                             \
  MSOPS_SIM_SIMD2(__vhaddu##n, unsigned Item, (x + y) >> 1)                           \
  MSOPS_SIM_SIMD_COMPARE(eq##n, Item, ==)                                             \
  MSOPS_SIM_SIMD_COMPARE(ne##n, Item, !=)
MSOPS_SIM_SIMD(2, short)
MSOPS_SIM_SIMD(4, char)

#define MSOPS_SIM_DOTS(T, sign, Bytes, Shorts)                                                    \
  inline T __dp4a(T a, T b, T c) { return msops_sim::dot<sign char, sign char>(a, b, 0, c); }     \
  inline T __dp2a_lo(T a, T b, T c) { return msops_sim::dot<sign short, sign char>(a, b, 0, c); } \
  inline T __dp2a_hi(T a, T b, T c) { return msops_sim::dot<sign short, sign char>(a, b, 2, c); } \
  inline T __dp4a(Bytes a, Bytes b, T c) {                                                        \
    return __dp4a(msops_sim::bits<T>(a), msops_sim::bits<T>(b), c);                               \
  }                                                                                               \
  inline T __dp2a_lo(Shorts a, Bytes b, T c) {                                                    \
    return __dp2a_lo(msops_sim::bits<T>(a), msops_sim::bits<T>(b), c);                            \
  }                                                                                               \
  inline T __dp2a_hi(Shorts a, Bytes b, T c) {                                                    \
    return __dp2a_hi(msops_sim::bits<T>(a), msops_sim::bits<T>(b), c);                            \
  }
MSOPS_SIM_DOTS(int, signed, char4, short2)
MSOPS_SIM_DOTS(unsigned, unsigned, uchar4, ushort2)

#define MSOPS_SIM_DPX3(name, T, Item, result) \
  inline T name(T a, T b, T c) { return MSOPS_SIM_ITEMS(Item, a, b, c, result); }
#define MSOPS_SIM_DPX(pick, suffix, T, Item)                          \
  MSOPS_SIM_DPX3(__vi##pick##3##suffix, T, Item, pick(pick(x, y), z)) \
  MSOPS_SIM_DPX3(__viadd##pick##suffix, T, Item, pick(0ll + (Item)(x + y), z))
#define MSOPS_SIM_DPX_RELU(pick, suffix, T, Item)                                               \
  MSOPS_SIM_DPX3(__vi##pick##3##suffix##_relu, T, Item, max(pick(pick(x, y), z), 0ll))          \
  MSOPS_SIM_DPX3(__viadd##pick##suffix##_relu, T, Item, max(pick(0ll + (Item)(x + y), z), 0ll)) \
  inline T __vi##pick##suffix##_relu(T a, T b) { return __vi##pick##3##suffix##_relu(a, b, b); }

// These also tell whether `a` was picked.
#define MSOPS_SIM_DPX_WORD(pick, suffix, T)            \
  MSOPS_SIM_DPX(pick, suffix, T, T)                    \
  inline T __vib##pick##suffix(T a, T b, bool* is_a) { \
    *is_a = pick(a, b) == a;                           \
    return pick(a, b);                                 \
  }
#define MSOPS_SIM_DPX_PAIR(pick, suffix, Item)                                                   \
  MSOPS_SIM_DPX(pick, suffix, unsigned, Item)                                                    \
  inline unsigned __vib##pick##suffix(unsigned a, unsigned b, bool* high_is_a, bool* low_is_a) { \
    const unsigned picked = __vi##pick##3##suffix(a, b, b);                                      \
    *high_is_a = (picked ^ a) >> 16 == 0;                                                        \
    *low_is_a = (picked ^ a) << 16 == 0;                                                         \
    return picked;                                                                               \
  }

#define MSOPS_SIM_DPX_ALL(pick)                    \
  MSOPS_SIM_DPX_WORD(pick, _s32, int)              \
  MSOPS_SIM_DPX_WORD(pick, _u32, unsigned)         \
  MSOPS_SIM_DPX_PAIR(pick, _s16x2, short)          \
  MSOPS_SIM_DPX_PAIR(pick, _u16x2, unsigned short) \
  MSOPS_SIM_DPX_RELU(pick, _s32, int, int)         \
  MSOPS_SIM_DPX_RELU(pick, _s16x2, unsigned, short)
MSOPS_SIM_DPX_ALL(max)
MSOPS_SIM_DPX_ALL(min)
