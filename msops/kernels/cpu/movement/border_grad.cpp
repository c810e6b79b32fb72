// The gradient of a border of copies. Each row of dx gathers the rows of dy that copied it, in
// a fixed order, so no two threads add to one element. SUM is the type of the sums.
#include <msops/vec.h>

#include "border.h"

using namespace border;

using T = DTYPE;
using Sum = SUM;
constexpr bool kSumsInPlace = is_same<T, Sum>;

// to[i] = from[i], or to[i] += from[i].
template <bool kAdds, class Total>
static MSOPS_INLINE void take(Total* to, const T* from, int64_t count) {
  if constexpr (is_same<Total, T> && !kAdds) {
    copy_items(to, from, count);
  } else if constexpr (is_same<Total, Acc<T>>) {
    int64_t i = 0;
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      store(to + i, kAdds ? load(to + i) + load(from + i) : load(from + i));
    }
    if (const int64_t rest = count - i) {
      const auto terms = load_first(from + i, rest);
      store_first(to + i, kAdds ? load_first(to + i, rest) + terms : terms, rest);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = kAdds ? to[i] + Acc<T>(from[i]) : Acc<T>(from[i]);
  }
}

template <class Total>
static MSOPS_INLINE void round_sums(T* to, const Total* from, int64_t count) {
  int64_t i = 0;
  if constexpr (is_same<Total, Acc<T>>) {
    for (; i + kLanes<T> <= count; i += kLanes<T>) store(to + i, load(from + i));
  }
  for (; i < count; ++i) to[i] = round_to<T>(from[i]);
}

// Adds rows of dy into the sums of some cells of one row of dx.
template <bool kScalarCells>
class RowSum {
 public:
  RowSum(const Params& p, Range cells)
      : row_(p.row),
        inner_(p.inner),
        cells_(cells),
        head_(row_.head.readers(cells)),
        body_(row_.body.readers(cells)),
        tail_(row_.tail.readers(cells)) {}

  int64_t inner() const { return kScalarCells ? 1 : inner_; }

  void clear(Sum* sums) const { axes::fill(sums, Sum{0}, cells_.size() * inner()); }

  // The first row of a sum sets it.
  template <bool kAdds>
  MSOPS_INLINE void include(Sum* sums, const T* dy) const {
    if (!kAdds && body_.size() < cells_.size()) clear(sums);  // A negative width cut some off.
    if (body_.size()) {
      take<kAdds>(sums + place(row_.body, body_.begin), dy + body_.begin * inner(),
                  body_.size() * inner());
    }
    add_cells(sums, dy, row_.head, head_);
    add_cells(sums, dy, row_.tail, tail_);
  }

 private:
  int64_t place(const Segment& segment, int64_t cell) const {
    return (segment.source(cell) - cells_.begin) * inner();
  }

  MSOPS_INLINE void add_cells(Sum* sums, const T* dy, const Segment& segment, Range range) const {
    for (int64_t cell = range.begin; cell < range.end; ++cell) {
      if constexpr (kScalarCells) {
        sums[place(segment, cell)] += Acc<T>(dy[cell]);
      } else {
        take<true>(sums + place(segment, cell), dy + cell * inner_, inner_);
      }
    }
  }

  Axis row_;
  int64_t inner_;
  Range cells_, head_, body_, tail_;
};

// Calls visit(j) for each output cell that copies this input cell, in order.
template <class Visit>
static MSOPS_INLINE void for_each_reader(const Axis& axis, int64_t cell, Visit visit) {
  const Segment* segments[] = {&axis.head, &axis.body, &axis.tail};
  for (const Segment* segment : segments) {
    const Range readers = segment->readers({cell, cell + 1});
    for (int64_t reader = readers.begin; reader < readers.end; ++reader) visit(reader);
  }
}

// Calls visit(plane) for each plane of dy that copied the plane of dx at `position`.
template <class Visit>
static void for_each_plane(const Params& p, const axes::Position& position, int64_t axis,
                           int64_t plane, Visit& visit) {
  if (axis == p.rows.rank - 1) return visit(plane);
  for_each_reader(p.outer[axis], position[axis], [&](int64_t reader) {
    for_each_plane(p, position, axis + 1, plane * p.outer[axis].output + reader, visit);
  });
}

template <bool kScalarCells>
static void sum_rows(const Params& p, const Buffers& buffers) {
  const T* dy = buffers.input<T>(0);
  parallel_rows(
      p, p.row.input, [&](auto& position, int64_t first, int64_t count, Range cells, int worker) {
        const RowSum<kScalarCells> row_sum(p, cells);
        const Axis down = p.outer[p.rows.rank - 1];
        const int64_t inner = row_sum.inner(), dy_step = p.row.output * inner;
        const int64_t dx_step = p.row.input * inner, width = cells.size() * inner;
        const Range rows{position.column(), position.column() + count};
        T* dx = buffers.output<T>(0) + first * dx_step + cells.begin * inner;
        // Either way the sums of one row follow those of the last: only a tile of one row is cut.
        Sum* sums = kSumsInPlace
                        ? reinterpret_cast<Sum*>(dx)
                        : buffers.workspace<Sum>() + worker * p.tile_rows * p.tile_cells * inner;

        const Range head = down.head.readers(rows), body = down.body.readers(rows);
        const Range tail = down.tail.readers(rows);
        bool is_started = false;
        const auto start_at_zero = [&] {
          for (int64_t i = 0; i < count; ++i) row_sum.clear(sums + i * width);
          is_started = true;
        };
        if (body.size() < count) start_at_zero();
        auto add_plane = [&](int64_t plane) {
          const T* from = dy + plane * down.output * dy_step;
          const auto sums_of = [&](const Segment& segment, int64_t row) {
            return sums + (segment.source(row) - rows.begin) * width;
          };
          const auto add_rows = [&](const Segment& segment, Range range) {
            for (int64_t row = range.begin; row < range.end; ++row) {
              row_sum.template include<true>(sums_of(segment, row), from + row * dy_step);
            }
          };
          if (is_started) {
            add_rows(down.body, body);
          } else {
            for (int64_t row = body.begin; row < body.end; ++row) {
              row_sum.template include<false>(sums_of(down.body, row), from + row * dy_step);
            }
            is_started = true;
          }
          add_rows(down.head, head);
          add_rows(down.tail, tail);
        };
        for_each_plane(p, position, 0, 0, add_plane);
        if (!is_started) start_at_zero();
        if constexpr (!kSumsInPlace) round_sums(dx, sums, count * width);
      });
}

MSOPS_KERNEL(pad_border_grad, const Params& p, const Buffers& buffers) {
  if (p.inner == 1) {
    sum_rows<true>(p, buffers);
  } else {
    sum_rows<false>(p, buffers);
  }
  return 0;
}
