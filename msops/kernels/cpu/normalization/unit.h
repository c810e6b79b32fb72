// A unit is some whole groups of one sample: the work that needs no other's sums. It is walked in
// one of two ways, in which a letter is a channel and brackets hold what one inner loop covers:
//
//   in planes    [a a a a a a][b b b b b b] . . . .    a coefficient is one number for a run
//                [a a a a a a][b b b b b b] . . . .
//
//   in columns   [a b c  a b c  a b c  a b c]          short rows are joined into a span, and the
//                [a b c  a b c  a b c  a b c]          coefficients are repeated along it
//
// A large unit is cut into parts, which each have their own sums.
#pragma once

#include "output.h"

namespace {

constexpr int kMostTerms = MOST_TERMS;

struct Layout {
  int64_t samples, rows, channels, group_size, plane;
  int64_t unit_channels;
  int64_t span;   // 0 in planes. In columns a unit has all the channels.
  int64_t width;  // The room for each kind of sum or coefficient, in whole vectors.
  int64_t parts, part_size;
  int64_t units_per_task;  // If there is one part. Otherwise every unit has its own slot.
  int64_t slot_bytes;      // The sums of each part, then the coefficients.
  int64_t sum_bytes;
  int64_t lookahead;    // How far ahead of the sums their inputs are fetched.
  bool fetches_result;  // Whether the sums fetch the memory that is written next.

  int64_t units_per_sample() const { return channels / unit_channels; }
  int64_t units() const { return samples * units_per_sample(); }
  int64_t unit_size() const { return rows * unit_channels * plane; }
  int64_t set_size() const { return rows * group_size * plane; }
};

class Unit {
 public:
  const int64_t sample, first_channel, first_set;
  const int64_t start;  // The offset of its first element.

  Unit(const Layout& layout, int64_t number, const Buffers& buffers, int64_t slot)
      : sample(number / layout.units_per_sample()),
        first_channel(number % layout.units_per_sample() * layout.unit_channels),
        first_set(number * (layout.unit_channels / layout.group_size)),
        start((sample * layout.rows * layout.channels + first_channel) * layout.plane),
        layout_(layout),
        sums_(buffers.workspace<double>(slot * layout.slot_bytes)) {}

  // Each is indexed by the channel within the unit, until `spread` lays it out for the walk.
  A* coefficients(int kind) const {
    return reinterpret_cast<A*>(sums_ + layout_.sum_bytes / sizeof(double)) + kind * layout_.width;
  }
  // Indexed by the channel within the unit, once `gather` has run.
  double* sums(int term) const { return sums_ + term * layout_.width; }

  // Calls visit(set, channel) with each set's number, and its first channel within the unit.
  template <class Visit>
  MSOPS_INLINE void for_each_set(Visit visit) const {
    const int64_t channels = layout_.unit_channels, step = layout_.group_size;
    for (int64_t channel = 0, set = first_set; channel < channels; channel += step, ++set) {
      visit(set, channel);
    }
  }

  MSOPS_NOINLINE void spread(int kinds) const {
    const int64_t span = layout_.span, plane = layout_.plane, row = layout_.channels * plane;
    for (int kind = 0; span && kind < kinds; ++kind) {
      A* values = coefficients(kind);
      for (int64_t channel = layout_.channels - 1; plane > 1 && channel >= 0; --channel) {
        axes::fill(values + channel * plane, values[channel], plane);
      }
      for (int64_t done = row; done < span; done *= 2) {
        axes::copy(values + done, values, min(done, span - done));
      }
    }
  }

  // term(at, own, terms) sets `Terms` vectors: `at` reads arrays shaped like x, and `own` reads
  // coefficients. In planes, `together` channels may be summed as if they were the first of them.
  template <int Terms, class Term>
  MSOPS_INLINE void sum(int64_t part, int64_t together, Term term) const {
    double* totals = part_sums(part);
    const int64_t width = layout_.width;
    __builtin_memset(totals, 0, Terms * width * sizeof(double));
    if (layout_.span) return sum_columns<Terms>(part, totals, term);
    for_each_run(part, together, [=](int64_t offset, int64_t channel, int64_t count) {
      const map::Cursor<map::kRepeated> own{channel, 0};
      sum_run<Terms>(offset, count, totals + channel, width,
                     [=](auto at, auto, Values* terms)
                         MSOPS_INLINE_LAMBDA { term(at, own, terms); });
    });
  }

  // Adds up the parts, and the columns of each channel.
  MSOPS_NOINLINE void gather(int terms) const {
    for (int64_t part = 1; part < layout_.parts; ++part) {
      add_totals(sums_, part_sums(part), terms * layout_.width);
    }
    const int64_t span = layout_.span, plane = layout_.plane, row = layout_.channels * plane;
    for (int term = 0; span && term < terms; ++term) {
      double* totals = sums(term);
      for (int64_t column = span - 1; column >= row; --column) {
        totals[column - row] += totals[column];
      }
      for (int64_t channel = 0; plane > 1 && channel < layout_.channels; ++channel) {
        double total = 0;
        for (int64_t cell = 0; cell < plane; ++cell) total += totals[channel * plane + cell];
        totals[channel] = total;
      }
    }
  }

  // value(at, coefficients) gives a vector of the result from the first `Kinds` coefficients.
  template <int Kinds, class Value>
  MSOPS_INLINE void write(int64_t part, Output& output, Value value) const {
    const A* const table = coefficients(0);
    const int64_t width = layout_.width, span = layout_.span;
    if (!span) {
      return for_each_run(part, 1, [=, &output](int64_t offset, int64_t channel, int64_t count) {
        Values own[Kinds];
        MSOPS_UNROLL
        for (int kind = 0; kind < Kinds; ++kind) {
          own[kind] = splat<Values>(table[kind * width + channel]);
        }
        output.write(offset, 0, count,
                     [&](auto at, auto) MSOPS_INLINE_LAMBDA { return value(at, own); });
      });
    }
    const int64_t end = start + part_end(part);
    for (int64_t offset = start + part * layout_.part_size; offset < end; offset += span) {
      output.write(offset, 0, min(span, end - offset),
                   [=](auto at, auto column) MSOPS_INLINE_LAMBDA {
                     Values own[Kinds];
                     MSOPS_UNROLL
                     for (int kind = 0; kind < Kinds; ++kind)
                       own[kind] = column.get(table + kind * width);
                     return value(at, own);
                   });
    }
  }

 private:
  const Layout& layout_;
  double* const sums_;

  double* part_sums(int64_t part) const { return sums_ + part * kMostTerms * layout_.width; }
  int64_t part_end(int64_t part) const {
    return min((part + 1) * layout_.part_size, layout_.unit_size());
  }

  // Calls run(offset, channel, count) for a part's planes, `together` at a time.
  template <class Run>
  MSOPS_INLINE void for_each_run(int64_t part, int64_t together, const Run run) const {
    const int64_t plane = layout_.plane, channels = layout_.unit_channels;
    const int64_t length = together * plane, row = channels * plane;
    const int64_t gap = layout_.channels * plane - row, begin = part * layout_.part_size;
    int64_t offset = start + begin + begin / row * gap;
    int64_t channel = begin % row / length * together, room = length - begin % length;
    for (int64_t left = part_end(part) - begin; left > 0; room = length) {
      const int64_t count = min(room, left);
      run(offset, channel, count);
      left -= count;
      offset += count;
      channel += together;
      if (channel == channels) {
        channel = 0;
        offset += gap;
      }
    }
  }

  template <int Terms, class Term>
  MSOPS_INLINE void sum_columns(int64_t part, double* totals, const Term term) const {
    constexpr int kRows = 8;  // So many are added before the sums move to double.
    const int64_t span = layout_.span, width = layout_.width, end = start + part_end(part);
    const auto add_rows = [=](int64_t offset, int64_t count, auto depth) MSOPS_INLINE_LAMBDA {
      map::run<T, false, false>(
          offset, 0, 0, count, [=](auto at, auto own, auto) MSOPS_INLINE_LAMBDA {
            Values block[Terms], terms[Terms];
            term(at, own, block);
            MSOPS_UNROLL
            for (int row = 1; row < depth.rows; ++row) {
              term(decltype(at){at.offset + row * span, at.count}, own, terms);
              MSOPS_UNROLL
              for (int t = 0; t < Terms; ++t) block[t] += terms[t];
            }
            MSOPS_UNROLL
            for (int t = 0; t < Terms; ++t) {
              // The lanes beyond a last, short span belong to real columns.
              if (at.count) block[t] = first_lanes<Values>(at.count) ? block[t] : Values{};
              reinterpret_cast<sums::Total<T>*>(totals + t * width + own.offset)->add(block[t]);
            }
          });
    };
    int64_t offset = start + part * layout_.part_size;
    for (; offset + kRows * span <= end; offset += kRows * span) {
      add_rows(offset, span, Depth<kRows>{});
    }
    for (; offset < end; offset += span) add_rows(offset, min(span, end - offset), Depth<1>{});
  }

  template <int Rows>
  struct Depth {
    static constexpr int rows = Rows;
  };
};

}  // namespace
