// Translates between offsets and indices, and picks values at winners.
//
// OFFSET is the type of the offsets. ITEM is that of the indices, or as wide as the values picked.
#include "pooling.h"

namespace pooling {
namespace {

using Offset = OFFSET;
using Item = ITEM;

// Decodes offsets, from a table if they are bytes.
class Shifts {
 public:
  explicit Shifts(const Plan& p) : p_(p) {
    if constexpr (sizeof(Offset) == 1) {
      for_each_cell(p, [&](int offset, Shift shift) { table_[offset] = shift; });
    }
  }

  // The offset must be below the window's number of cells.
  MSOPS_INLINE Shift of(uint32_t offset) const {
    return sizeof(Offset) == 1 ? table_[offset] : shift_of(p_, offset);
  }

 private:
  const Plan& p_;
  Shift table_[256];
};

// Divides by multiplying, where both numbers have 32 bits.
class Divider {
 public:
  explicit Divider(uint64_t divisor) : divisor_(divisor), inverse_(~uint64_t{0} / divisor + 1) {}

  // Replaces `number` with the quotient, and returns the remainder.
  MSOPS_INLINE int64_t split(uint64_t& number) const {
    if (divisor_ == 1) return 0;
    const uint64_t whole = number;
    number = (whole | divisor_) >> 32 ? whole / divisor_ : __uint128_t{whole} * inverse_ >> 64;
    return whole - number * divisor_;
  }

 private:
  uint64_t divisor_, inverse_;
};

// One element of y: its place there, its image and channel, and its window's origin.
struct Site { int64_t at, image, channel, z, row, column; };

template <class Visit>
MSOPS_INLINE void for_each_site(const Plan& p, const Tile& tile, Visit visit) {
  for_each_row(tile, [&](int64_t image, int64_t z, int64_t row) MSOPS_INLINE_LAMBDA {
    int64_t at = p.output_at(image, z, row, tile.columns.begin);
    Site site{at, image, 0, p.d.origin(z), p.h.origin(row), p.w.origin(tile.columns.begin)};
    if (p.channels == 1) {
      for (at += tile.columns.size(); site.at < at; ++site.at, site.column += p.w.stride) {
        visit(site);
      }
      return;
    }
    for (int64_t i = tile.columns.size(); i > 0; --i, at += p.channels, site.column += p.w.stride) {
      for (site.channel = tile.channels.begin; site.channel < tile.channels.end; ++site.channel) {
        site.at = at + site.channel;
        visit(site);
      }
    }
  });
}

// Calls body(one image of a tile, what that image adds to an index within its sample).
template <class Body>
MSOPS_INLINE void for_each_image(const Plan& p, const Buffers& buffers, Body body) {
  for_each_tile<Over::kOutput>(p, buffers, [&](const Tile& whole, void*) {
    const Plan plan = p;  // A copy is known not to change when bytes are written.
    for (Tile tile = whole; tile.images.begin < whole.images.end; ++tile.images.begin) {
      tile.images.end = tile.images.begin + 1;
      const int64_t plane = p.sample_planes > 1 ? tile.images.begin % p.sample_planes : 0;
      body(plan, tile, p.input_at(plane, 0, 0, 0));
    }
  });
}

// Translates plane indices into offsets a vector at a time, for ordinary windows in two dimensions.
class QuickOffsets {
 public:
  using Ints = Vec<int32_t>;
  static constexpr int N = lanes_of<Ints>;

  static bool applies(const Plan& p, const Tile& tile) {
    constexpr int64_t kExact = 1 << 20;  // Quotients below this come out right in float.
    const int64_t run = p.channels == 1 ? tile.columns.size() : tile.channels.size();
    return run >= N && (!p.sample_planes || p.channels == 1) && p.w.kernel <= p.w.input &&
           (p.d.input | p.d.output | p.d.kernel | p.h.dilation | p.w.dilation) == 1 &&
           p.d.start == 0 && p.h.kernel * p.w.input < kExact && p.h.input < kExact &&
           (p.h.start | p.w.start | p.h.stride | p.w.stride | p.h.end | p.w.end) < kExact;
  }

  // Returns whether every index lies in its window.
  static bool translate(const Plan& p, const Tile& tile, int64_t base, const Item* indices,
                        Offset* offsets) {
    const int32_t width = p.w.input, height = p.h.input, kw = p.w.kernel, kh = p.h.kernel;
    const bool by_column = p.channels == 1;
    const int64_t length = by_column ? tile.columns.size() : tile.channels.size();
    const int64_t runs = by_column ? 1 : tile.columns.size();
    const int32_t stride = by_column ? p.w.stride : 0;
    const float inverse = 1.0f / width;
    const Ints spread = iota<Ints>() * stride;
    Ints wrong{};
    Vec<uint64_t> far{};
    for_each_row(tile, [&](int64_t image, int64_t, int64_t oy) MSOPS_INLINE_LAMBDA {
      const int32_t row = p.h.origin(oy);
      const int32_t top = max(-row, 0), bottom = min(kh, height - row) - 1;
      for (int64_t ox = tile.columns.begin; ox < tile.columns.begin + runs; ++ox) {
        const int64_t first = p.output_at(image, 0, oy, ox) + tile.channels.begin;
        const uint64_t origin = base + int64_t{row} * width + p.w.origin(ox);
        for (int64_t next = 0; next < length; next += N) {
          const int64_t i = min(next, length - N);
          const Ints left = spread + int32_t(i * stride);
          const Ints place = near(indices + first + i, origin, far) - left;
          const Ints down = convert<int32_t>((convert<float>(place) + 0.5f) * inverse);
          const Ints across = place - down * width;
          const Ints column = across + left + int32_t(p.w.origin(ox));
          wrong |= across | (kw - 1 - across) | column | (width - 1 - column) | (down - top) |
                   (bottom - down);
          const auto offset = (Vec<uint32_t>)down * kw + (Vec<uint32_t>)across;
          store(offsets + first + i, convert<Offset>(offset));
        }
      }
    });
    return !any(wrong < 0) && !any(far >> 22 != 0);
  }

 private:
  // The low bits of indices less `origin`. All their bits are gathered in `far`.
  static MSOPS_INLINE Ints near(const Item* indices, uint64_t origin, Vec<uint64_t>& far) {
    const auto a = convert<uint64_t>(load<N / 2>(indices)) - origin;
    const auto b = convert<uint64_t>(load<N / 2>(indices + N / 2)) - origin;
    far |= a | b;
    return slice<0, 2>((Ints)a, (Ints)b) & ((1 << 22) - 1);
  }
};

}  // namespace

MSOPS_KERNEL(offsets_to_indices, const Plan& plan, const Buffers& buffers) {
  const Shifts shifts(plan);
  const int64_t scale = plan.sample_planes ? plan.channels : 1;
  const int64_t line = plan.w.input * scale, slice = plan.h.input * line;
  const auto step_to = [=](Shift s) { return s.z * slice + s.row * line + s.column * scale; };
  int64_t steps[256] = {};
  if constexpr (sizeof(Offset) == 1) {
    for_each_cell(plan, [&](int offset, Shift shift) { steps[offset] = step_to(shift); });
  }
  for_each_image(plan, buffers, [&, step_to](const Plan& p, const Tile& tile, int64_t base) {
    const Offset* offsets = buffers.input<Offset>(0);
    Item* indices = buffers.output<Item>(0);
    const int64_t per_channel = p.sample_planes != 0;
    const auto flatten = step_to;
    for_each_site(p, tile, [&](const Site& s) MSOPS_INLINE_LAMBDA {
      const uint32_t offset = offsets[s.at];
      const int64_t step = sizeof(Offset) == 1 ? steps[offset] : flatten(shifts.of(offset));
      indices[s.at] = base + flatten({s.z, s.row, s.column}) + s.channel * per_channel + step;
    });
  });
  return 0;
}

// Returns 1 if an index lies outside its window.
MSOPS_KERNEL(indices_to_offsets, const Plan& plan, const Buffers& buffers) {
  const Divider by[] = {Divider(plan.sample_planes ? plan.channels : 1), Divider(plan.w.input),
                        Divider(plan.h.input), Divider(plan.w.dilation), Divider(plan.h.dilation),
                        Divider(plan.d.dilation)};
  const bool dilated = (plan.d.dilation | plan.h.dilation | plan.w.dilation) > 1;
  int status = 0;
  for_each_image(plan, buffers, [&](const Plan& p, const Tile& tile, int64_t base) {
    const Item* indices = buffers.input<Item>(0);
    Offset* offsets = buffers.output<Offset>(0);
    if (QuickOffsets::applies(p, tile)) {
      const bool valid = QuickOffsets::translate(p, tile, base, indices, offsets);
      if (!valid) __atomic_store_n(&status, 1, __ATOMIC_RELAXED);
      return;
    }
    const Divider channels = by[0], width = by[1], height = by[2];
    const uint64_t cells = p.d.input * p.h.input * p.w.input;
    const bool flat = p.d.input == 1, plain = !dilated;
    bool valid = true;
    for_each_site(p, tile, [&](const Site& s) MSOPS_INLINE_LAMBDA {
      uint64_t rest = uint64_t(indices[s.at]) - base;
      if (p.sample_planes) valid &= channels.split(rest) == s.channel;
      valid &= rest < cells;
      uint64_t column = uint64_t(width.split(rest)) - s.column;
      uint64_t row = (flat ? rest : height.split(rest)) - s.row, z = (flat ? 0 : rest) - s.z;
      if (!plain) valid &= !(by[3].split(column) | by[4].split(row) | by[5].split(z));
      valid &= (z < uint64_t(p.d.kernel)) & (row < uint64_t(p.h.kernel)) &
               (column < uint64_t(p.w.kernel));
      offsets[s.at] = (z * p.h.kernel + row) * p.w.kernel + column;
    });
    if (!valid) __atomic_store_n(&status, 1, __ATOMIC_RELAXED);
  });
  return status;
}

MSOPS_KERNEL(pick_winners, const Plan& plan, const Buffers& buffers) {
  const Shifts shifts(plan);
  for_each_image(plan, buffers, [&](const Plan& p, const Tile& tile, int64_t) {
    const Offset* offsets = buffers.input<Offset>(0);
    const Item* values = buffers.input<Item>(1);
    Item* picked = buffers.output<Item>(0);
    const Range depth{0, p.d.input}, rows{0, p.h.input}, columns{0, p.w.input};
    for_each_site(p, tile, [&](const Site& s) MSOPS_INLINE_LAMBDA {
      const uint32_t offset = offsets[s.at];
      picked[s.at] = 0;
      if (offset >= p.cells()) return;
      const Shift shift = shifts.of(offset);
      const int64_t z = s.z + shift.z, row = s.row + shift.row, column = s.column + shift.column;
      if (depth.holds(z) && rows.holds(row) && columns.holds(column)) {
        picked[s.at] = values[p.input_at(s.image, z, row, column) + s.channel];
      }
    });
  });
  return 0;
}

}  // namespace pooling
