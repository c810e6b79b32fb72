// Reduces windows of one channel with vectors along their rows, as global pooling needs.
#pragma once

#include "fold.h"

namespace pooling {

// The lanes' sums over one window, pairwise if it is large.
template <class S>
MSOPS_NOINLINE Values sum_runs(const S* x, Box box) {
  if (box.count[0] * box.count[1] * ((box.count[2] + V - 1) / V) > kMostTerms) {
    int64_t shift;
    const Box rest = box.split(&shift);
    return sum_runs(x, box) + sum_runs(x + shift, rest);
  }
  Values even{}, odd{};
  for_each_in<false>(box, [&](int64_t shift, Code) MSOPS_INLINE_LAMBDA {
    const S* p = x + shift;
    int64_t left = box.count[2];
    for (; left >= 2 * V; left -= 2 * V, p += 2 * V) even += read(p), odd += read(p + V);
    if (left >= V) even += read(p), left -= V, p += V;
    if (left) odd += read_first(p, left);
  });
  return even + odd;
}

// Calls visit(values, code) for vectors that cover a window, in order, while it returns true.
template <class Visit>
MSOPS_INLINE void scan_runs(const T* x, const Box& box, Visit visit) {
  const int64_t length = box.count[2];
  bool more = true;
  for_each_in<false>(box, [&](int64_t shift, Code code) MSOPS_INLINE_LAMBDA {
    if (length < V) {
      const Values values = read_first(x + shift, length);
      more = more && visit(first_lanes<Values>(length) ? values : splat<Values>(lowest()), code);
      return;
    }
    for (int64_t i = 0; more && i < length - V; i += V) more = visit(read(x + shift + i), code + i);
    more = more && visit(read(x + shift + length - V), code + length - V);
  });
}

// The first cell that is NaN, or else that equals `greatest`: its value, and its code in `winner`.
MSOPS_INLINE Lane find_winner(const T* x, const Box& box, Lane greatest, bool nan, Code* winner) {
  *winner = 0;
  scan_runs(x, box, [&](Values values, Code code) MSOPS_INLINE_LAMBDA {
    const Flags found = nan ? values != values : values == splat<Values>(greatest);
    if (!any(found)) return true;
    const int lane = V - reduce_max(found & (V - iota<Flags>()));
    greatest = values[lane], *winner = code + lane;
    return false;
  });
  return greatest;
}

// The maximum of a window. Its winner is looked for afterwards, and only if that matters.
MSOPS_NOINLINE inline Lane max_of_runs(const T* x, const Box& box, Code* winner) {
  Values best = splat<Values>(lowest());
  NanWatch watch;
  scan_runs(x, box, [&](Values values, Code) MSOPS_INLINE_LAMBDA {
    best = max(values, best);
    watch.see(values, values);
    return true;
  });
  const Lane greatest = reduce_max(best);
  if (!kWinners && !watch.raised() && !(kFloating && greatest == 0)) return greatest;
  return find_winner(x, box, greatest, watch.raised(), winner);
}

// The totals of the lanes of four vectors, together.
template <class Vector, class Combine>
MSOPS_INLINE auto reduce_four(Vector a, Vector b, Vector c, Vector d, Combine combine) {
  if constexpr (lanes_of<Vector> > 4) {
    const auto halve = [&](Vector v) { return combine(low_half(v), high_half(v)); };
    return reduce_four(halve(a), halve(b), halve(c), halve(d), combine);
  } else {
    const auto pairs = [&](auto l, auto r) {
      return combine(slice<0, 2>(l, r), slice<1, 2>(l, r));
    };
    if constexpr (lanes_of<Vector> == 4) return pairs(pairs(a, b), pairs(c, d));
    else return concat(pairs(a, b), pairs(c, d));
  }
}

// Four windows `advance` apart, which share their loops. A row's last vector is read from
// `last`, and counts only in the lanes that are `fresh`.
template <bool Average>
MSOPS_INLINE auto reduce_four_windows(const T* x, int64_t advance, const Box& box, int64_t last,
                                      Flags fresh, NanWatch& watch) {
  const auto combine = [](auto a, auto b) MSOPS_INLINE_LAMBDA {
    return Average ? a + b : max(a, b);
  };
  const Values identity = splat<Values>(Average ? 0 : lowest());
  Values totals[4] = {identity, identity, identity, identity};
  const auto add = [&](const T* p, bool is_last) MSOPS_INLINE_LAMBDA {
    Values values[4];
    MSOPS_UNROLL
    for (int u = 0; u < 4; ++u) {
      values[u] = read(p + u * advance);
      totals[u] = combine(is_last ? (fresh ? values[u] : identity) : values[u], totals[u]);
      if (!Average && u % 2) watch.see(values[u - 1], values[u]);
    }
  };
  for_each_in<false>(box, [&](int64_t shift, Code) MSOPS_INLINE_LAMBDA {
    for (int64_t i = 0; i < last; i += V) add(x + shift + i, false);
    add(x + shift + last, true);
  });
  return reduce_four(totals[0], totals[1], totals[2], totals[3], combine);
}

// Reduces `count` alike windows, `advance` apart, in a tensor that ends at `end`.
template <bool Average>
MSOPS_NOINLINE void reduce_runs(const T* x, const T* end, const Box box, int64_t advance,
                                int64_t count, Lane* values, Code* codes) {
  const int64_t length = box.count[2], last = max(length - V, 0);
  const int64_t reach = (box.count[0] - 1) * box.step[0] + (box.count[1] - 1) * box.step[1] + last;
  const Flags fresh = length < V ? first_lanes<Values>(length)
                                 : ~first_lanes<Values>(round_up(length, V) - length);
  const int64_t terms = box.count[0] * box.count[1] * ceil_div(length, V);
  const bool is_short = terms > 0 && terms <= kMostTerms;
  int64_t i = 0;
  for (; is_short && i + 4 <= count && (i + 3) * advance + reach + V <= end - x; i += 4) {
    NanWatch watch;
    const auto four =
        reduce_four_windows<Average>(x + i * advance, advance, box, last, fresh, watch);
    store(values + i, four);
    if (Average || !(kWinners || watch.raised() || (kFloating && any(four == 0)))) continue;
    for (int64_t j = i; j < i + 4; ++j) {
      const T* window = x + j * advance;
      values[j] = watch.raised() ? max_of_runs(window, box, codes + j)
                                 : find_winner(window, box, values[j], false, codes + j);
    }
  }
  for (; i < count; ++i) {
    if constexpr (Average) values[i] = reduce_add(sum_runs(x + i * advance, box));
    else values[i] = max_of_runs(x + i * advance, box, codes + i);
  }
}

}  // namespace pooling
