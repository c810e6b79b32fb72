// The arithmetic of the half types and of wmma.
#pragma once

#include "barriers.h"

EXPORT float msops_sim_widen(unsigned short bits, int exponent_bits) {
  uint32_t wide = uint32_t(bits) << 16;
  float value;
  if (exponent_bits == 5) {
    const bool finite = (bits & 0x7c00) != 0x7c00;
    wide = (wide & 0x80000000) | (bits & 0x7fff) << 13 | (finite ? 0 : 0x7f800000);
    memcpy(&value, &wide, sizeof value);
    return value * 0x1p112f;  // The difference of the biases. It normalises subnormals too.
  }
  memcpy(&value, &wide, sizeof value);
  return value;
}

// Rounds once, to nearest and then to even.
EXPORT unsigned short msops_sim_narrow(double value, int exponent_bits) {
  if (value != value) return 0x7fff;
  const int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  const unsigned sign = bits >> 63 << 15, infinity = (2 * bias + 1) << fraction_bits;
  const int exponent = int(bits >> 52 & 0x7ff) - 1023 + bias;
  if (exponent > 2 * bias) return sign | infinity;
  const int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 53) return sign;
  const uint64_t significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  const uint64_t rounded =
      (significand + (1ull << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading bit, and a carry out of the rounding, both add to the exponent.
  return sign | ((exponent < 1 ? 0 : (exponent - 1) << fraction_bits) + rounded);
}

namespace {

struct Multiplication {
  const float *a, *b;
  float* c;
  int m, n, k;
};

void multiply(void* const* brought, unsigned group) {
  if (~group) FAIL("wmma that only some threads of the warp reach: the lanes %#010x", group);
  const auto lanes = reinterpret_cast<const Multiplication* const*>(brought);
  const int m = lanes[0]->m, n = lanes[0]->n, k = lanes[0]->k;
  const int a_run = m * k / kWarpSize, b_run = k * n / kWarpSize, c_run = m * n / kWarpSize;
  float a[32 * 16], b[16 * 32];
  for (unsigned i = 0; i < kWarpSize; ++i) {
    memcpy(a + i * a_run, lanes[i]->a, a_run * sizeof(float));
    memcpy(b + i * b_run, lanes[i]->b, b_run * sizeof(float));
  }
  for (unsigned i = 0; i < kWarpSize; ++i) {
    const int row = i * c_run / n, column = i * c_run % n;
    float sum[8];  // Every tile has 256 elements.
    memcpy(sum, lanes[i]->c, sizeof sum);
    for (int step = 0; step < k; ++step) {
      for (int j = 0; j < 8; ++j) sum[j] += a[row * k + step] * b[step * n + column + j];
    }
    memcpy(lanes[i]->c, sum, sizeof sum);
  }
}

}  // namespace

EXPORT void msops_sim_mma(const float* a, const float* b, float* c, int m, int n, int k) {
  Multiplication mine{a, b, c, m, n, k};
  meet(~0u, &mine, multiply);
}
