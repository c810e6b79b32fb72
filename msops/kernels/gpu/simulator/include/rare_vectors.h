// The vector types that language.h leaves out.
#pragma once

MSOPS_SIM_VECTORS(long, long)
MSOPS_SIM_VECTORS(ulong, unsigned long)

#define MSOPS_SIM_SINGLE(name, T) \
  struct name##1 { T x; };        \
  inline name##1 make_##name##1(T x) { return {x}; }
MSOPS_SIM_SINGLE(char, signed char)
MSOPS_SIM_SINGLE(uchar, unsigned char)
MSOPS_SIM_SINGLE(short, short)
MSOPS_SIM_SINGLE(ushort, unsigned short)
MSOPS_SIM_SINGLE(int, int)
MSOPS_SIM_SINGLE(uint, unsigned)
MSOPS_SIM_SINGLE(long, long)
MSOPS_SIM_SINGLE(ulong, unsigned long)
MSOPS_SIM_SINGLE(longlong, long long)
MSOPS_SIM_SINGLE(ulonglong, unsigned long long)
MSOPS_SIM_SINGLE(float, float)
MSOPS_SIM_SINGLE(double, double)

#define MSOPS_SIM_ALIGNED(name, T, bytes)                     \
  struct alignas(bytes) name##4_##bytes##a { T x, y, z, w; }; \
  inline name##4_##bytes##a make_##name##4_##bytes##a(T x, T y, T z, T w) { return {x, y, z, w}; }
#define MSOPS_SIM_WIDE(name, T) MSOPS_SIM_ALIGNED(name, T, 16) MSOPS_SIM_ALIGNED(name, T, 32)
MSOPS_SIM_WIDE(long, long)
MSOPS_SIM_WIDE(ulong, unsigned long)
MSOPS_SIM_WIDE(longlong, long long)
MSOPS_SIM_WIDE(ulonglong, unsigned long long)
MSOPS_SIM_WIDE(double, double)
