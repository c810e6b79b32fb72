// Sums over any axes, kept in double and added in an order that depends on the shape alone.
#pragma once

#include "map.h"

namespace sums {

using namespace msops;
using map::Cursor;

constexpr int64_t kTile = 256;  // Neighbouring outputs that are summed together.

struct Plan {
  axes::Shape kept;
  const int64_t* kept_strides;
  axes::Shape summed;
  const int64_t* summed_strides;
  int64_t along_rows;  // Whether the input's last axis is summed.
  int64_t parts;       // Each sum is made in so many pieces, which meet in the scratch memory.
};

// A vector of T's lanes, widened to double.
template <class T>
struct Total {
  static constexpr int kVectors = sizeof(double) / sizeof(Acc<T>);
  Vec<double> halves[kVectors];

  MSOPS_INLINE void add(Vec<Acc<T>> v) {
    if constexpr (kVectors == 1) {
      halves[0] += v;
    } else {
      const auto wide = convert<double>(v);
      halves[0] += low_half(wide);
      halves[1] += high_half(wide);
    }
  }
  MSOPS_INLINE Vec<Acc<T>> rounded() const {
    if constexpr (kVectors == 1) return halves[0];
    else return convert<float>(concat(halves[0], halves[1]));
  }
  double lane(int i) const { return halves[i / kLanes<double>][i % kLanes<double>]; }
  double sum() const {
    return reduce_add(kVectors == 1 ? halves[0] : halves[0] + halves[kVectors - 1]);
  }
};

// Adds the terms at `at` and at three more places, `step` apart. Widening only their sum halves the
// time, and costs two roundings.
template <class T, int Terms, class Term, class At, class Own>
MSOPS_INLINE void add_four(Total<T> (&totals)[Terms], Term term, At at, Own own, int64_t step) {
  Vec<Acc<T>> terms[4][Terms];
  MSOPS_UNROLL
  for (int i = 0; i < 4; ++i) term(At{at.offset + i * step, at.count}, own, terms[i]);
  MSOPS_UNROLL
  for (int t = 0; t < Terms; ++t) {
    totals[t].add((terms[0][t] + terms[1][t]) + (terms[2][t] + terms[3][t]));
  }
}

template <class T, int Terms, class Term, class Emit>
void sum_row(const Plan& plan, int64_t begin, int64_t end, int64_t output, int64_t base, Term term,
             Emit emit) {
  using V = Vec<Acc<T>>;
  Total<T> totals[Terms] = {};
  const Cursor<map::kRepeated> own{output};
  axes::for_each_run(plan.summed, begin, end, [&](auto& position, int64_t, int64_t count) {
    const int64_t start = base + position.offset(plan.summed_strides);
    V terms[Terms];
    int64_t i = 0;
    for (; i + 4 * kLanes<T> <= count; i += 4 * kLanes<T>) {
      add_four(totals, term, Cursor<map::kWhole>{start + i}, own, kLanes<T>);
    }
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      term(Cursor<map::kWhole>{start + i}, own, terms);
      MSOPS_UNROLL
      for (int t = 0; t < Terms; ++t) totals[t].add(terms[t]);
    }
    if (i == count) return;
    term(Cursor<map::kPartial>{start + i, count - i}, own, terms);
    MSOPS_UNROLL
    for (int t = 0; t < Terms; ++t) totals[t].add(first_lanes<V>(count - i) ? terms[t] : V{});
  });
  double results[Terms];
  for (int t = 0; t < Terms; ++t) results[t] = totals[t].sum();
  emit(output, results);
}

template <class T, int Terms, class Term, class Emit>
void sum_columns(const Plan& plan, int64_t begin, int64_t end, int64_t output, int64_t base,
                 int64_t width, Term term, Emit emit) {
  constexpr int L = kLanes<T>;
  Total<T> totals[kTile / L][Terms];
  __builtin_memset(totals, 0, ceil_div(width, L) * sizeof totals[0]);
  const int64_t step = plan.summed_strides[plan.summed.rank - 1];
  axes::for_each_run(plan.summed, begin, end, [&](auto& position, int64_t, int64_t rows) {
    int64_t start = base + position.offset(plan.summed_strides);
    for (; rows >= 4; rows -= 4, start += 4 * step) {
      map::run<T, false, false>(start, output, 0, width, [&](auto at, auto own, auto tile) {
        add_four(totals[size_t(tile.offset) / L], term, at, own, step);
      });
    }
    for (; rows > 0; --rows, start += step) {
      map::run<T, false, false>(start, output, 0, width, [&](auto at, auto own, auto tile) {
        Vec<Acc<T>> terms[Terms];
        term(at, own, terms);
        MSOPS_UNROLL
        for (int t = 0; t < Terms; ++t) totals[size_t(tile.offset) / L][t].add(terms[t]);
      });
    }
  });
  for (int64_t i = 0; i < width; ++i) {
    double results[Terms];
    for (int t = 0; t < Terms; ++t) results[t] = totals[i / L][t].lane(i % L);
    emit(output + i, results);
  }
}

// One part of the sums of `width` neighbouring outputs: the elements [begin, end) of the summed
// axes, counted from the offset `base`. Along rows the width is 1.
struct Task {
  int64_t part, begin, end, output, base, width;
};

// Calls run(task) on the thread pool, for each part of each output.
template <class Run>
MSOPS_INLINE void for_each_task(const Plan& plan, Run run) {
  const int64_t outputs = plan.kept.size, count = plan.summed.size;
  const int64_t width = plan.along_rows ? 1 : min(plan.kept.last(), kTile);
  const int64_t per_part = ceil_div(count, plan.parts);
  const int64_t grain = round_up(ceil_div(1 << 15, max(per_part, 1)), width);
  const int64_t groups = ceil_div(outputs, grain);
  parallel_for(plan.parts * groups, [&](int64_t chunk, int) {
    const int64_t part = chunk / groups, first = chunk % groups * grain;
    const int64_t begin = min(part * per_part, count), end = min(begin + per_part, count);
    const int64_t step = plan.kept_strides[plan.kept.rank - 1];
    const auto run_outputs = [&](auto& position, int64_t output, int64_t length) {
      const int64_t base = position.offset(plan.kept_strides);
      for (int64_t i = 0; i < length; i += width) {
        run(Task{part, begin, end, output + i, base + i * step, min(width, length - i)});
      }
    };
    axes::for_each_run(plan.kept, first, min(first + grain, outputs), run_outputs);
  });
}

// If each output takes one contiguous row in one part, calls run(output, start, count) for them all
// on the thread pool, and returns true. Short rows would spend most of a Task's time on its setup.
template <class Run>
MSOPS_INLINE bool for_each_plain_row(const Plan& plan, Run run) {
  if (!plan.along_rows || plan.summed.rank > 1 || plan.parts > 1) return false;
  const int64_t count = plan.summed.size;
  parallel_ranges(plan.kept.size, (1 << 15) / max(count, 16), [=](int64_t row, int64_t end, int) {
    for (const Run own = run; row < end; ++row) own(row, row * count, count);
  });
  return true;
}

// term(at, own, terms) sets `Terms` vectors. `at` is a Cursor into arrays shaped like the input,
// and `own` into those shaped like the output. finish(output, totals) gets each output's sums.
template <class T, int Terms, class Term, class Finish>
void sum(const Plan& plan, double* scratch, Term term, Finish finish) {
  const int64_t outputs = plan.kept.size;
  for_each_task(plan, [&](const Task& task) {
    const auto emit = [&, part = task.part](int64_t output, const double* totals) {
      if (plan.parts == 1) return finish(output, totals);
      for (int t = 0; t < Terms; ++t) scratch[(part * outputs + output) * Terms + t] = totals[t];
    };
    if (plan.along_rows) {
      sum_row<T, Terms>(plan, task.begin, task.end, task.output, task.base, term, emit);
    } else {
      sum_columns<T, Terms>(plan, task.begin, task.end, task.output, task.base, task.width, term,
                            emit);
    }
  });
  if (plan.parts == 1) return;
  for (int64_t i = outputs * Terms; i < plan.parts * outputs * Terms; i += outputs * Terms) {
    for (int64_t j = 0; j < outputs * Terms; ++j) scratch[j] += scratch[i + j];
  }
  for (int64_t output = 0; output < outputs; ++output) finish(output, scratch + output * Terms);
}

}  // namespace sums
