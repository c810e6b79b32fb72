// Operations that need the registers of a whole warp: matches, reductions and the tensor cores.
#pragma once

#include <stdio.h>

#include "rounding.h"

namespace {

constexpr int kLanes = 32;
constexpr unsigned kWholeWarp = ~0u;

// Waits until the lanes of `mask` are all here, and calls Lane::finish once for them.
template <class Lane>
Lane meet(unsigned mask, Lane mine) {
  msops_sim_meet(mask, &mine, [](void* const* lanes, unsigned group) {
    Lane::finish(reinterpret_cast<Lane* const*>(lanes), group);
  });
  return mine;
}

void need_whole_warp(const char* operation, unsigned group) {
  if (group == kWholeWarp) return;
  char message[128];
  snprintf(message, sizeof message, "%s that only some threads of the warp reach: the lanes %#010x",
           operation, group);
  msops_sim_fail(message);
}

struct Matching {
  Word value;
  unsigned peers = 0;

  static void finish(Matching* const* lanes, unsigned group) {
    for (unsigned rest = group; rest; rest &= rest - 1) {
      Matching& lane = *lanes[__builtin_ctz(rest)];
      for (unsigned others = group; others; others &= others - 1) {
        if (lanes[__builtin_ctz(others)]->value == lane.value) lane.peers |= others & -others;
      }
    }
  }
};

struct Reducing {
  long long value;
  Reduction reduction;

  static void finish(Reducing* const* lanes, unsigned group) {
    long long total = lanes[__builtin_ctz(group)]->value;
    for (unsigned rest = group & (group - 1); rest; rest &= rest - 1) {
      const auto [value, reduction] = *lanes[__builtin_ctz(rest)];
      total = reduction == kSum        ? total + value
              : reduction == kLeast    ? (value < total ? value : total)
              : reduction == kGreatest ? (value > total ? value : total)
              : reduction == kAll      ? total & value
              : reduction == kAny      ? total | value
                                       : total ^ value;
    }
    for (unsigned rest = group; rest; rest &= rest - 1) lanes[__builtin_ctz(rest)]->value = total;
  }
};

// Moves 8 x 8 matrices of 16-bit elements between two layouts.
//
//   As rows:      lane 8 * matrix + row holds that row.
//   As fragments: register `matrix` of lane 4 * row + column / 2 holds (row, column) and its
//                 neighbour. If transposed, row and column swap places.
template <bool kToFragments>
struct Moving {
  uint16_t given[8];
  int matrices;
  bool transposed;
  uint16_t taken[8] = {};

  static Quad exchange(Quad given, int matrices, bool transposed) {
    Moving mine{{}, matrices, transposed};
    memcpy(mine.given, &given, sizeof given);
    memcpy(&given, meet(kWholeWarp, mine).taken, sizeof given);
    return given;
  }

  static void finish(Moving* const* lanes, unsigned group) {
    need_whole_warp(kToFragments ? "ldmatrix" : "stmatrix", group);
    for (int row = 0; row < 8 * lanes[0]->matrices; ++row) {
      for (int column = 0; column < 8; ++column) {
        const int at = lanes[0]->transposed ? 8 * column + row % 8 : 8 * (row % 8) + column;
        const int lane = at / 2, slot = row / 8 * 2 + at % 2;
        if (kToFragments) {
          lanes[lane]->taken[slot] = lanes[row]->given[column];
        } else {
          lanes[row]->taken[column] = lanes[lane]->given[slot];
        }
      }
    }
  }
};

int bits_of(int element) {
  constexpr int kBits[] = {16, 16, 32, 32, 64, 4, 4, 8, 8, 32};
  return kBits[element];
}

double unpack(Quad registers, int index, int element) {
  const Word word = Word(registers >> index * bits_of(element));
  switch (element) {
    case kF16:
      return msops_sim_from_narrow(word, kHalf);
    case kBf16:
      return msops_sim_from_narrow(word, kBfloat16);
    case kTf32:
      return reinterpret<float>(word & 0xffffe000);
    case kF32:
      return reinterpret<float>(word);
    case kF64:
      return reinterpret<double>(word);
    case kS4:
      return int8_t(word << 4) >> 4;
    case kU4:
      return word & 15;
    case kS8:
      return int8_t(word);
    case kU8:
      return uint8_t(word);
    default:
      return int32_t(word);
  }
}

Word pack(double value, const Mma& mma) {
  switch (mma.d) {
    case kF16:
      return msops_sim_to_narrow(value, kHalf);
    case kF32:
      return reinterpret<uint32_t>(float(value));
    case kF64:
      return reinterpret<Word>(value);
    default:
      return uint32_t(
          msops_sim_round_to_integer(value, 64, mma.saturates ? 32 : 64, true, kNearest));
  }
}

// The layouts of mma.sync. A lane's `group` is lane / 4 and its `member` lane % 4, and a register
// holds a run of neighbours along k.
//
//   A, by register:  0 | 2     row = group, and 8 more for the odd registers of a 16-row tile
//                    --+--     k = member * run, and 4 * run more for each step to the right
//                    1 | 3
//   B, by register:  0 over 1  column = group, and k likewise
//   C, by element:   0 1       row = group, and 8 more for the lower pair
//                    2 3       column = 2 * member, and 1 more for the odd elements
struct Multiplying {
  Mma mma;
  Quad a;
  Word b;
  Quad c;

  static void finish(Multiplying* const* lanes, unsigned present) {
    need_whole_warp("mma.sync", present);
    const Mma mma = lanes[0]->mma;
    const int run = mma.a == kF64 ? 1 : 32 / bits_of(mma.a), halves = mma.rows / 8;
    double a[16][64], b[8][64];
    for (int lane = 0; lane < kLanes; ++lane) {
      const int group = lane / 4, member = lane % 4;
      for (int step = 0; step < mma.depth / (4 * run); ++step) {
        for (int i = 0; i < run; ++i) {
          const int k = (4 * step + member) * run + i;
          b[group][k] = unpack(lanes[lane]->b, step * run + i, mma.b);
          for (int half = 0; half < halves; ++half) {
            a[8 * half + group][k] =
                unpack(lanes[lane]->a, (step * halves + half) * run + i, mma.a);
          }
        }
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      Quad d = 0;
      for (int i = 0; i < 2 * halves; ++i) {
        const double *row = a[i / 2 * 8 + lane / 4], *column = b[lane % 4 * 2 + i % 2];
        double sum = unpack(lanes[lane]->c, i, mma.c);
        for (int k = 0; k < mma.depth; ++k) sum += row[k] * column[k];
        d |= Quad(pack(sum, mma)) << i * bits_of(mma.d);
      }
      lanes[lane]->c = d;
    }
  }
};

struct MultiplyingTiles {
  int m, n, k;
  const Held *a, *b;
  Held* c;

  static void finish(MultiplyingTiles* const* lanes, unsigned group) {
    need_whole_warp("wmma", group);
    const int m = lanes[0]->m, n = lanes[0]->n, k = lanes[0]->k;
    double a[32 * 16], b[16 * 32], product[256];
    for (int lane = 0; lane < kLanes; ++lane) {
      const MultiplyingTiles& held = *lanes[lane];
      for (int i = 0; i < m * k / kLanes; ++i) a[held.a[i].at] = held.a[i].value;
      for (int i = 0; i < k * n / kLanes; ++i) b[held.b[i].at] = held.b[i].value;
    }
    for (int at = 0; at < m * n; at += 8) {
      const double *row = a + at / n * k, *columns = b + at % n;
      double sums[8] = {};
      for (int step = 0; step < k; ++step) {
#pragma GCC unroll 8
        for (int j = 0; j < 8; ++j) sums[j] += row[step] * columns[step * n + j];
      }
      memcpy(product + at, sums, sizeof sums);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      Held* c = lanes[lane]->c;
      for (int i = 0; i < m * n / kLanes; ++i) c[i].value += product[c[i].at];
    }
  }
};

}  // namespace

unsigned msops_sim_match(unsigned mask, Word value) { return meet(mask, Matching{value}).peers; }

long long msops_sim_reduce(unsigned mask, long long value, Reduction reduction) {
  return meet(mask, Reducing{value, reduction}).value;
}

Quad msops_sim_rows_to_fragments(Quad row, int matrices, bool transposed) {
  return Moving<true>::exchange(row, matrices, transposed);
}

Quad msops_sim_fragments_to_rows(Quad held, int matrices, bool transposed) {
  return Moving<false>::exchange(held, matrices, transposed);
}

Quad msops_sim_mma_sync(Mma mma, Quad a, Word b, Quad c) {
  return meet(kWholeWarp, Multiplying{mma, a, b, c}).c;
}

void msops_sim_wmma(int m, int n, int k, const Held* a, const Held* b, Held* c) {
  meet(kWholeWarp, MultiplyingTiles{m, n, k, a, b, c});
}
