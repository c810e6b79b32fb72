// The reductions that never round: the greatest and the least element, the position of the first
// greatest, and sums of unsigned integers. A NaN is both greater and less than any number.
#include "../loops/sums.h"

using namespace msops;
using sums::Task;
using T = DTYPE;

struct Params {
  sums::Plan plan;
  int64_t wide_positions;  // Whether argmax writes 64 bits, or 32.
};

// Narrow integers are widened, so that a lane can also hold a position.
int32_t lane_for(int8_t), lane_for(int16_t);
uint32_t lane_for(uint8_t), lane_for(uint16_t);
template <class Wide>
Wide lane_for(Wide);
using Lane = decltype(lane_for(Acc<T>{}));
using Lanes = Vec<Lane>;
using Positions = Mask<Lanes>;

constexpr int kWidth = lanes_of<Lanes>;
constexpr bool kFloating = is_same<Lane, float> || is_same<Lane, double>;

static constexpr Lane highest() {
  if (kFloating) return Lane(__builtin_inf());
  const int sign_bits = Lane(-1) < Lane(1);
  return Lane(~uint64_t{0} >> (64 - 8 * sizeof(Lane) + sign_bits));
}

// A fold has a neutral element, and joins two numbers. Its `join` takes NaN too.
template <class Fold>
struct KeepsNan {
  template <class V>
  static MSOPS_INLINE V join(V a, V b) {
    return a == a ? Fold::join_numbers(a, b) : a;
  }
};

struct Greatest : KeepsNan<Greatest> {
  static constexpr Lane kNeutral = -highest() - 1;  // For unsigned integers, this wraps to 0.
  template <class V>
  static MSOPS_INLINE V join_numbers(V a, V b) {
    return max(a, b);
  }
};

struct Least : KeepsNan<Least> {
  static constexpr Lane kNeutral = highest();
  template <class V>
  static MSOPS_INLINE V join_numbers(V a, V b) {
    return min(a, b);
  }
};

struct Total : KeepsNan<Total> {
  static constexpr Lane kNeutral = 0;
  template <class V>
  static MSOPS_INLINE V join_numbers(V a, V b) {
    return a + b;
  }
};

static MSOPS_INLINE Lanes read(const T* x) { return convert<Lane>(load<kWidth>(x)); }

// Up to a vector's worth of `count` elements, and then `fill`.
static MSOPS_INLINE Lanes read(const T* x, int64_t count, Lane fill) {
  if (count >= kWidth) return read(x);
  return first_lanes<Lanes>(count) ? convert<Lane>(load_first<kWidth>(x, count))
                                   : splat<Lanes>(fill);
}

template <class Fold, class V>
static MSOPS_INLINE Element<V> join_halves(V v) {
  if constexpr (lanes_of<V> == 2) {
    return Fold::join_numbers(v[0], v[1]);
  } else {
    return join_halves<Fold>(Fold::join_numbers(low_half(v), high_half(v)));
  }
}

template <class Fold>
static MSOPS_INLINE Lane join_lanes(Lanes lanes) {
  if constexpr (kFloating) {
    if (any(lanes != lanes)) return reduce_add(lanes);  // A NaN.
  }
  return join_halves<Fold>(lanes);
}

template <class Fold>
static MSOPS_INLINE Lanes join_run(Lanes joined, const T* x, int64_t count) {
  int64_t i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    const Lanes first = Fold::join(read(x + i), read(x + i + kWidth));
    const Lanes second = Fold::join(read(x + i + 2 * kWidth), read(x + i + 3 * kWidth));
    joined = Fold::join(joined, Fold::join(first, second));
  }
  for (; i < count; i += kWidth) {
    joined = Fold::join(joined, read(x + i, count - i, Fold::kNeutral));
  }
  return joined;
}

// Hands each output's result to `finish`. Those of its parts wait in the workspace, to be joined in
// their order.
template <class Result, class Run, class Join, class Finish>
static int reduce(const sums::Plan& plan, const Buffers& buffers, Run run, Join join,
                  Finish finish) {
  Result* parts = buffers.workspace<Result>();
  const int64_t outputs = plan.kept.size;
  sums::for_each_task(plan, [&](const Task& task) {
    run(task, [&](int64_t column, Result result) {
      if (plan.parts == 1) return finish(task.output + column, result);
      parts[task.part * outputs + task.output + column] = result;
    });
  });
  for (int64_t output = 0; output < outputs && plan.parts > 1; ++output) {
    Result result = parts[output];
    for (int64_t part = 1; part < plan.parts; ++part) {
      result = join(result, parts[part * outputs + output]);
    }
    finish(output, result);
  }
  return 0;
}

template <class Fold, class Emit>
static void fold_row(const sums::Plan& plan, const T* x, const Task& task, Emit emit) {
  Lanes joined = splat<Lanes>(Fold::kNeutral);
  axes::for_each_run(plan.summed, task.begin, task.end, [&](auto& at, int64_t, int64_t count) {
    joined = join_run<Fold>(joined, x + task.base + at.offset(plan.summed_strides), count);
  });
  emit(0, join_lanes<Fold>(joined));
}

template <class Fold, class Emit>
static void fold_columns(const sums::Plan& plan, const T* x, const Task& task, Emit emit) {
  const int64_t width = task.width, vectors = ceil_div(width, kWidth);
  const int64_t step = plan.summed_strides[plan.summed.rank - 1];
  Lanes joined[sums::kTile / kWidth];
  for (int64_t v = 0; v < vectors; ++v) joined[v] = splat<Lanes>(Fold::kNeutral);
  axes::for_each_run(plan.summed, task.begin, task.end, [&](auto& at, int64_t, int64_t rows) {
    const T* first = x + task.base + at.offset(plan.summed_strides);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t v = 0; v < vectors; ++v) {
        const Lanes next = read(first + row * step + v * kWidth, width - v * kWidth, 0);
        joined[v] = Fold::join(joined[v], next);
      }
    }
  });
  for (int64_t i = 0; i < width; ++i) emit(i, joined[i / kWidth][i % kWidth]);
}

template <class Fold>
static int fold(const sums::Plan& plan, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  T* y = buffers.output<T>(0);
  const auto finish = [=](int64_t output, Lane result) { y[output] = T(result); };
  const auto plain_row = [=](int64_t output, int64_t start, int64_t count) MSOPS_INLINE_LAMBDA {
    const Lanes joined = join_run<Fold>(splat<Lanes>(Fold::kNeutral), x + start, count);
    finish(output, join_lanes<Fold>(joined));
  };
  if (sums::for_each_plain_row(plan, plain_row)) return 0;
  const auto run = [&](const Task& task, auto emit) {
    if (plan.along_rows) return fold_row<Fold>(plan, x, task, emit);
    fold_columns<Fold>(plan, x, task, emit);
  };
  const auto join = [](Lane a, Lane b) { return Fold::join(a, b); };
  return reduce<Lane>(plan, buffers, run, join, finish);
}

MSOPS_KERNEL(greatest, const Params& p, const Buffers& buffers) {
  return fold<Greatest>(p.plan, buffers);
}

MSOPS_KERNEL(least, const Params& p, const Buffers& buffers) {
  return fold<Least>(p.plan, buffers);
}

MSOPS_KERNEL(total, const Params& p, const Buffers& buffers) {
  if constexpr (Greatest::kNeutral == 0) return fold<Total>(p.plan, buffers);
  return 1;  // Only unsigned integers are added here.
}

struct Winner {
  Lane value;
  int64_t position;
};

// `challenger` where its value beats the holder's, and `holder` elsewhere. Ties go to the holder.
template <class V, class Choice>
static MSOPS_INLINE Choice winner_of(V held, Choice holder, V offered, Choice challenger) {
  return held == held ? (offered <= held ? holder : challenger) : holder;
}

// Finds the greatest value, and then looks for it.
static Winner argmax_row(const T* row, int64_t begin, int64_t end) {
  const Lanes neutral = splat<Lanes>(Greatest::kNeutral);
  const Lane greatest = join_lanes<Greatest>(join_run<Greatest>(neutral, row + begin, end - begin));
  for (int64_t i = begin; i < end; i += kWidth) {
    const Lanes next = read(row + i, end - i, Greatest::kNeutral);
    const auto matches = greatest == greatest ? next == greatest : next != next;
    if (any(matches)) {
      const Positions lanes = matches ? iota<Positions>() : splat<Positions>(kWidth);
      return {greatest, i + join_halves<Least>(lanes)};
    }
  }
  return {greatest, begin};  // An empty part, which beats no other.
}

template <class Emit>
static void argmax_columns(const T* first, int64_t step, const Task& task, Emit emit) {
  const int64_t width = task.width, vectors = ceil_div(width, kWidth);
  Lanes greatest[sums::kTile / kWidth];
  Positions rows[sums::kTile / kWidth];  // They count from the task's first.
  for (int64_t v = 0; v < vectors; ++v) {
    greatest[v] = splat<Lanes>(Greatest::kNeutral);
    rows[v] = Positions{};
  }
  for (int64_t row = task.begin; row < task.end; ++row) {
    for (int64_t v = 0; v < vectors; ++v) {
      const Lanes next = read(first + row * step + v * kWidth, width - v * kWidth, 0);
      rows[v] = winner_of(greatest[v], rows[v], next, splat<Positions>(row - task.begin));
      greatest[v] = Greatest::join(greatest[v], next);
    }
  }
  for (int64_t i = 0; i < width; ++i) {
    emit(i, Winner{greatest[i / kWidth][i % kWidth], task.begin + rows[i / kWidth][i % kWidth]});
  }
}

// It reduces one axis.
MSOPS_KERNEL(argmax, const Params& p, const Buffers& buffers) {
  const T* x = buffers.input<T>(0);
  const auto run = [&](const Task& task, auto emit) {
    if (p.plan.along_rows) return emit(0, argmax_row(x + task.base, task.begin, task.end));
    argmax_columns(x + task.base, p.plan.summed_strides[0], task, emit);
  };
  const auto join = [](Winner a, Winner b) { return winner_of(a.value, a, b.value, b); };
  return reduce<Winner>(p.plan, buffers, run, join, [&](int64_t output, Winner winner) {
    if (p.wide_positions) {
      buffers.output<int64_t>(0)[output] = winner.position;
    } else {
      buffers.output<int32_t>(0)[output] = int32_t(winner.position);
    }
  });
}
