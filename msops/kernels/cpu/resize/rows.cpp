// Resizing with vectors along rows, in two passes over a band that stays in cache:
//
//   widths first:   x rows --resize each--> scratch --mix rows-----> y rows
//   heights first:  x rows --mix rows-----> scratch --resize each--> y rows
#include "taps.h"

using namespace resize;
using Lanes = Mask<Vector>;

// A vector of outputs is a sum of steps. A step reads one vector of the row, moves its lanes to
// the outputs that need them, and weighs them. Doubling a width takes two steps:
//
//   row at `bases[step]`   a b c d e f g h
//   step 0                 a a b b c c d d   times weights
//   step 1                 - b a c b d c e   times weights, where - is the lane -1
struct Steps {
  const int64_t *starts, *bases;  // With no `starts`, each output is a dot product.
  const Element<Lanes>* lanes;
  const Number* weights;
};

// The input is (planes, rows.inputs, columns.inputs). A chunk is one band of `group` planes.
struct Rows {
  int64_t planes;
  Taps rows, columns;
  Steps steps;
  bool divides;  // Whether a divisor of `columns` is other than 1.
  int64_t group, band;
  // Widths first: the input rows that each band needs. `rows.cells` then counts within those.
  const int64_t *needed_starts, *needed;
  int64_t scratch;  // The Numbers that each worker has.
};

MSOPS_INLINE Vector permute(Vector values, Lanes from) {
#ifndef __clang__
  return __builtin_shuffle(values, from);
#else
#ifdef MSOPS_AVX2
  if constexpr (sizeof(Number) == 4 && sizeof(Vector) <= detail::kHardwareBytes) {
    asm("vpermps %1, %2, %0" : "=v"(values) : "v"(values), "v"(from));
    return values;
  }
#endif
  Vector moved;
  for (int i = 0; i < kWidth; ++i) moved[i] = values[from[i] & (kWidth - 1)];
  return moved;
#endif
}

// Changes the widths of rows, several at once so that they share each load of the tables.
template <class In, class Out>
class Widths {
 public:
  explicit Widths(const Rows& p) : p_(p) {}

  MSOPS_INLINE void add(const In* x, Out* y) {
    sources_[count_] = x;
    targets_[count_] = y;
    if (++count_ == kRows) flush();
  }

  MSOPS_NOINLINE void flush() {
    if (count_ == 0) return;
    for (int r = count_; r < kRows; ++r) {  // A spare place repeats the first row.
      sources_[r] = sources_[0];
      targets_[r] = targets_[0];
    }
    count_ = 0;
    if (p_.steps.starts == nullptr) {
      by_dot_products();
    } else if (p_.columns.inputs < kWidth) {
      by_steps([length = p_.columns.inputs](const In* x) { return load_first(x, length); });
    } else {
      by_steps([](const In* x) { return load(x); });
    }
  }

 private:
  static constexpr int kRows = 4, kBlock = 16 * kWidth;

  template <class Read>
  MSOPS_INLINE void by_steps(Read read) const {
    const Steps steps = p_.steps;
    const int64_t outputs = p_.columns.outputs;
    const Number* divisors = p_.divides ? p_.columns.divisors : nullptr;
    const In* sources[kRows];
    Out* targets[kRows];
    MSOPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      sources[r] = sources_[r];
      targets[r] = targets_[r];
    }
    for (int64_t at = 0, vector = 0, step = 0; at < outputs; at += kWidth, ++vector) {
      Vector sums[kRows] = {};
      for (const int64_t last = steps.starts[vector + 1]; step < last; ++step) {
        const Lanes from = load(steps.lanes + step * kWidth);
        const Vector weights = load(steps.weights + step * kWidth);
        const int64_t base = steps.bases[step];
        MSOPS_UNROLL
        for (int r = 0; r < kRows; ++r) {
          sums[r] =
              from >= 0 ? fma(permute(read(sources[r] + base), from), weights, sums[r]) : sums[r];
        }
      }
      const int64_t lanes = min(outputs - at, int64_t{kWidth});
      if (divisors) {
        const Vector divisor = load_first(divisors + at, lanes, 1);
        MSOPS_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r] /= divisor;
      }
      MSOPS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        fetch_ahead(targets[r] + at);
        store_some(targets[r] + at, sums[r], lanes);
      }
    }
  }

  // For outputs whose taps are many, and side by side.
  MSOPS_INLINE void by_dot_products() const {
    const Taps columns = p_.columns;
    for (int64_t output = 0; output < columns.outputs; ++output) {
      const int64_t first = columns.starts[output], count = columns.starts[output + 1] - first;
      const int64_t cell = count ? columns.cells[first] : 0;
      const Number* weights = columns.weights + first;
      double totals[kRows] = {};
      for (int64_t at = 0; at < count;) {
        const int64_t end = min(at + kBlock, count);
        Vector sums[kRows] = {};
        for (; at + kWidth <= end; at += kWidth) {
          const Vector weight = load(weights + at);
          MSOPS_UNROLL
          for (int r = 0; r < kRows; ++r) {
            fetch_ahead(sources_[r] + cell + at);
            sums[r] = fma(load(sources_[r] + cell + at), weight, sums[r]);
          }
        }
        if (at < end) {
          const Vector weight = load_first(weights + at, end - at);
          MSOPS_UNROLL
          for (int r = 0; r < kRows; ++r) {
            sums[r] = fma(load_first(sources_[r] + cell + at, end - at), weight, sums[r]);
          }
          at = end;
        }
        MSOPS_UNROLL
        for (int r = 0; r < kRows; ++r) totals[r] += reduce_add(sums[r]);
      }
      MSOPS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        targets_[r][output] = static_cast<Number>(totals[r] / columns.divisors[output]);
      }
    }
  }

  const Rows& p_;
  const In* sources_[kRows];
  Out* targets_[kRows];
  int count_ = 0;
};

// The output rows from `first` up to `last`, of the planes from `plane` up to `end_plane`.
struct Chunk {
  int64_t plane, end_plane, band, first, last;
};

template <class Body>
static int for_each_chunk(const Rows& p, const Buffers& buffers, Body body) {
  const int64_t bands = ceil_div(p.rows.outputs, p.band);
  parallel_for(ceil_div(p.planes, p.group) * bands, [&](int64_t number, int worker) {
    const int64_t plane = number / bands * p.group, band = number % bands;
    const Chunk chunk = {plane, min(plane + p.group, p.planes), band, band * p.band,
                         min((band + 1) * p.band, p.rows.outputs)};
    body(chunk, buffers.workspace<Number>() + worker * p.scratch);
  });
  return 0;
}

template <int kCount, class In, class Out>
MSOPS_INLINE void mix_few_rows(const Taps& rows, int64_t row, const In* x, Out* y, int64_t length) {
  const In* runs[kCount];
  Number weights[kCount];
  MSOPS_UNROLL
  for (int tap = 0; tap < kCount; ++tap) {
    runs[tap] = x + rows.cells[rows.starts[row] + tap] * length;
    weights[tap] = rows.weights[rows.starts[row] + tap];
  }
  mix_few(runs, weights, rows.divisors[row], y, length);
}

// Writes the chunk's rows of one plane. Rows are `length` long, and follow one another.
template <class In, class Out>
static void mix_rows(const Taps rows, const Chunk& chunk, const In* x, Out* y, int64_t length) {
  Mixer<In> mixer;
  for (int64_t row = chunk.first; row < chunk.last; ++row, y += length) {
    switch (rows.starts[row + 1] - rows.starts[row]) {
      case 1:
        mix_few_rows<1>(rows, row, x, y, length);
        continue;
      case 2:
        mix_few_rows<2>(rows, row, x, y, length);
        continue;
      case 3:
        mix_few_rows<3>(rows, row, x, y, length);
        continue;
      case 4:
        mix_few_rows<4>(rows, row, x, y, length);
        continue;
    }
    for (int64_t at = 0; at < length; at += STRIP) {
      mixer.begin(min(length - at, int64_t{STRIP}));
      for (int64_t tap = rows.starts[row]; tap < rows.starts[row + 1]; ++tap) {
        mixer.add(x + rows.cells[tap] * length + at, rows.weights[tap]);
      }
      mixer.finish(y + at, rows.divisors[row]);
    }
  }
}

// Each plane is one row.
MSOPS_KERNEL(resize_widths, const Rows& p, const Buffers& buffers) {
  return for_each_chunk(p, buffers, [&](const Chunk& chunk, Number*) {
    Widths<Item, Item> widths(p);
    for (int64_t plane = chunk.plane; plane < chunk.end_plane; ++plane) {
      widths.add(buffers.input<Item>(0) + plane * p.columns.inputs,
                 buffers.output<Item>(0) + plane * p.columns.outputs);
    }
    widths.flush();
  });
}

MSOPS_KERNEL(resize_widths_first, const Rows& p, const Buffers& buffers) {
  return for_each_chunk(p, buffers, [&](const Chunk& chunk, Number* scratch) {
    const int64_t first = p.needed_starts[chunk.band], last = p.needed_starts[chunk.band + 1];
    const int64_t length = p.columns.outputs;
    Widths<Item, Number> widths(p);
    Number* middle = scratch;
    for (int64_t plane = chunk.plane; plane < chunk.end_plane; ++plane) {
      const Item* x = buffers.input<Item>(0) + plane * p.rows.inputs * p.columns.inputs;
      for (int64_t i = first; i < last; ++i, middle += length) {
        widths.add(x + p.needed[i] * p.columns.inputs, middle);
      }
    }
    widths.flush();
    for (int64_t plane = chunk.plane; plane < chunk.end_plane; ++plane) {
      Item* y = buffers.output<Item>(0) + (plane * p.rows.outputs + chunk.first) * length;
      mix_rows(p.rows, chunk, scratch + (plane - chunk.plane) * (last - first) * length, y, length);
    }
  });
}

MSOPS_KERNEL(resize_heights_first, const Rows& p, const Buffers& buffers) {
  return for_each_chunk(p, buffers, [&](const Chunk& chunk, Number* middle) {
    const int64_t length = p.columns.inputs;
    Widths<Number, Item> widths(p);
    for (int64_t plane = chunk.plane; plane < chunk.end_plane; ++plane) {
      const Item* x = buffers.input<Item>(0) + plane * p.rows.inputs * length;
      Item* y = buffers.output<Item>(0) + plane * p.rows.outputs * p.columns.outputs;
      mix_rows(p.rows, chunk, x, middle, length);
      for (int64_t row = chunk.first; row < chunk.last; ++row, middle += length) {
        widths.add(middle, y + row * p.columns.outputs);
      }
    }
    widths.flush();
  });
}
