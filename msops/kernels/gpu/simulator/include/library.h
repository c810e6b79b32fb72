// What library/ offers to kernels. It is compiled once, so that no kernel has to compile it.
#pragma once

namespace msops_sim {

using Word = unsigned long long;
using Quad = unsigned __int128;  // Up to four registers, the first in the lowest bits.

enum Rounding { kNearest, kTowardZero, kDown, kUp };
enum Arithmetic { kAdd, kMultiply, kDivide, kFma, kSqrt };
enum Reduction { kSum, kLeast, kGreatest, kAll, kAny, kParity };
enum Element { kF16, kBf16, kTf32, kF32, kF64, kS4, kU4, kS8, kU8, kS32 };

// A 16-bit floating type is named by the width of its exponent.
constexpr int kHalf = 5, kBfloat16 = 8;

// The D = A B + C of one mma.sync. Its tile has 8 columns.
struct Mma {
  short rows, depth;
  unsigned char a, b, c, d;  // Elements.
  bool saturates;
};

// An element of a wmma tile, and its place in it, counted by rows.
struct Held {
  double value;
  int at;
};

struct Copy {
  void* to;
  decltype(sizeof 0) size;
};

}  // namespace msops_sim

#pragma GCC visibility push(default)
extern "C" {

// library/rounding.h
[[gnu::const]] float msops_sim_from_narrow(unsigned short bits, int format);
[[gnu::const]] unsigned short msops_sim_to_narrow(double value, int format);
[[gnu::const]] unsigned short msops_sim_round_to_narrow(long double value, int format,
                                                        msops_sim::Rounding);
[[gnu::const]] double msops_sim_narrow_fma(double a, double b, double c);
[[gnu::const]] double msops_sim_round_to_float(long double value, int bits, msops_sim::Rounding);
[[gnu::const]] msops_sim::Word msops_sim_round_to_integer(double value, int source_bits, int bits,
                                                          bool is_signed, msops_sim::Rounding);
[[gnu::const]] double msops_sim_compute(msops_sim::Arithmetic, int bits, msops_sim::Rounding,
                                        double a, double b = 0, double c = 0);

// library/special.h
[[gnu::const]] double msops_sim_erfinv(double x);
[[gnu::const]] double msops_sim_erfcinv(double x);
[[gnu::const]] double msops_sim_erfcx(double x);
[[gnu::const]] double msops_sim_bessel_i(int order, double x);
[[gnu::const]] double msops_sim_bessel_j(int order, double x);
[[gnu::const]] double msops_sim_bessel_y(int order, double x);

// library/warp.h
unsigned msops_sim_match(unsigned mask, msops_sim::Word value);
long long msops_sim_reduce(unsigned mask, long long value, msops_sim::Reduction);
msops_sim::Quad msops_sim_rows_to_fragments(msops_sim::Quad row, int matrices, bool transposed);
msops_sim::Quad msops_sim_fragments_to_rows(msops_sim::Quad held, int matrices, bool transposed);
msops_sim::Quad msops_sim_mma_sync(msops_sim::Mma, msops_sim::Quad a, msops_sim::Word b,
                                   msops_sim::Quad c);
void msops_sim_wmma(int m, int n, int k, const msops_sim::Held* a, const msops_sim::Held* b,
                    msops_sim::Held* c);

// library/async_copy.h
void msops_sim_forget_copies();
void msops_sim_start_copy(void* to, msops_sim::Quad data, int size);
void msops_sim_commit_copies();
msops_sim::Copy msops_sim_finish_copy(int groups_to_leave);

long long msops_sim_clock();
}
#pragma GCC visibility pop
