// Convolution with 3 x 3 filters in a quarter of the multiplies. Each of the 36 points of the
// tiles is a matrix product: over channels or, in the filter gradient, over tiles.
#include "plain.h"
#include "repair.h"

namespace {

// One point of a batch, for some of its tiles and target channels.
void multiply_point(const Winograd& plan, const A* packed, int64_t point, Span tiles, Span channels,
                    Points sources, Points targets, Upcoming& upcoming) {
  for (int64_t c = channels.first; c < channels.end(); c += kPanel) {
    const A* const filters = packed + plan.filter_at(point, c);
    multiply<Steps::kConsecutive>(
        {sources.at(point), plan.rows_of_a + tiles.first, nullptr, tiles.count, plan.steps(),
         filters, kPanel, min(kPanel, channels.end() - c), targets.at(point) + c,
         plan.rows_of_c + tiles.first, false, next_weights(filters, plan.steps(), kPanel),
         upcoming});
  }
}

// Many batches: the points of each stay in one core's cache.
void convolve_fused(const Job& job, const A* packed) {
  const Winograd& plan = job.plan;
  const Span inputs{0, plan.problem.source_channels()}, outputs{0, plan.problem.target_channels()};
  parallel_for(ceil_div(plan.tiles, plan.batch), [&](int64_t index, int worker) {
    const Span batch = block_of(index, plan.batch, plan.tiles);
    Upcoming upcoming(kPoints * batch.count * plan.steps() * outputs.count / L);
    job.each_strip(block_of(index + 1, plan.batch, plan.tiles), inputs, inputs.count,
                   [&](const Strip& strip) {
      const Clipped<const T> real = job.source(strip, plan.depth() - 1);
      expect(upcoming, real.view, real.size);
    });
    job.each_strip(batch, outputs, outputs.count, [&](const Strip& strip) {
      const Clipped<T> real = job.target(strip);
      expect(upcoming, real.view, real.size);
    });
    // Each point's products overwrite the source of the point before it.
    const Points targets{job.strip_of(worker) + kStripSize, plan.target};
    const Points sources{targets.at(1), plan.source};
    const Guard guard = plan.guard(targets.data, batch.first);
    read_source(job, batch, inputs, sources, worker, guard);
    for (int64_t tile = batch.first; tile < batch.end(); ++tile) {
      judge(guard, tile, plan.source_blocks());
    }
    for (int point = 0; point < kPoints; ++point) {
      multiply_point(plan, packed, point, {0, batch.count}, outputs, sources, targets, upcoming);
    }
    write_target(job, batch, outputs, targets, worker, guard);
    const DirectTiles rejected(job, batch, guard, 1);
    for (int64_t item = 0; item < rejected.items(); ++item) rejected.sum(item, worker);
  });
}

// A batch of points, cut into pieces of about one strip for the workers to share.
struct Pieces {
  Span batch;
  int64_t channels, length;
  Points points;

  int64_t blocks() const { return ceil_div(channels, kStripChannels); }
  int64_t count() const { return ceil_div(batch.count, length) * blocks(); }
  int64_t cycles() const { return 1000 * length; }

  template <class Step, class... Rest>
  void run(Step step, const Job& job, int64_t index, Rest&... rest) const {
    const Span tiles = block_of(index / blocks(), length, batch.count);
    const Span part = block_of(index % blocks(), kStripChannels, channels);
    step(job, {batch.first + tiles.first, tiles.count}, part, points.from(tiles.first, 0), rest...);
  }
};

// Calls body(sources, targets) for each batch. All workers share each of its steps, so the
// filters are met only once a batch.
template <class Body>
void each_batch(const Job& job, Body body) {
  const Winograd& plan = job.plan;
  const Points sources{plan.memory.shared(job.buffers), plan.source};
  const Points targets{sources.at(kPoints), plan.target};
  const int64_t length = min(plan.columns.tiles, kStripTiles);
  for (int64_t index = 0; index * plan.batch < plan.tiles; ++index) {
    const Span batch = block_of(index, plan.batch, plan.tiles);
    body(Pieces{batch, plan.problem.source_channels(), length, sources},
         Pieces{batch, plan.problem.target_channels(), length, targets});
  }
}

// Calls body(point, rows, channels, upcoming) for the chunks of the 36 products.
template <class Body>
void parallel_points(const Winograd& plan, int64_t rows, Body body) {
  const int64_t channels = plan.problem.target_channels(), blocks = ceil_div(channels, plan.block);
  parallel_for(kPoints * blocks * plan.parts, [&](int64_t chunk, int) {
    const Span part = block_of(take_digit(chunk, plan.parts), ceil_div(rows, plan.parts), rows);
    Upcoming nothing(1);
    body(chunk / blocks, part, block_of(chunk % blocks, plan.block, channels), nothing);
  });
}

void convolve_together(const Job& job, const A* packed) {
  each_batch(job, [&](const Pieces& sources, const Pieces& targets) {
    const Span batch = sources.batch;
    const Guard guard = job.plan.guard(sources.points.data, batch.first);
    parallel_items(sources.count(), sources.cycles(),
                   [&](int64_t i, int worker) { sources.run(read_source, job, i, worker, guard); });
    const int64_t blocks = job.plan.source_blocks();
    parallel_items(batch.count, 30 * blocks,
                   [&](int64_t i, int) { judge(guard, batch.first + i, blocks); });
    parallel_points(job.plan, sources.batch.count,
                    [&](int64_t point, Span tiles, Span channels, Upcoming& upcoming) {
      multiply_point(job.plan, packed, point, tiles, channels, sources.points, targets.points,
                     upcoming);
    });
    parallel_items(targets.count(), targets.cycles(), [&](int64_t i, int worker) {
      targets.run(write_target, job, i, worker, guard);
    });
    const DirectTiles rejected(job, batch, guard, job.plan.memory.workers);
    if (rejected.items() == 0) return;
    parallel_for(rejected.items(), [&](int64_t item, int worker) { rejected.sum(item, worker); });
  });
}

// Each round's sums are added to the gradient itself. Half types must round once, and are too
// coarse to show any drift, so they take a single round.
void correlate(const Job& job, A* sums, Alarm& alarm, Alarm& cancelled) {
  const Winograd& plan = job.plan;
  const Guard unguarded{};
  each_batch(job, [&](const Pieces& sources, const Pieces& errors) {
    parallel_items(sources.count() + errors.count(), sources.cycles(), [&](int64_t i, int worker) {
      if (i < sources.count()) return sources.run(read_source, job, i, worker, unguarded);
      errors.run(read_errors, job, i - sources.count(), worker);
    });
    const int64_t index = sources.batch.first / plan.batch;
    const int64_t round = is_half<T> ? plan.tiles : kInARound, turn = index % round;
    parallel_points(plan, plan.steps(),
                    [&](int64_t point, Span steps, Span channels, Upcoming& upcoming) {
      for (int64_t c = channels.first; c < channels.end(); c += kPanel) {
        multiply({sources.points.at(point), plan.rows_of_a + steps.first, plan.steps_of_a,
                  steps.count, sources.batch.count, errors.points.at(point) + c, plan.target.tile,
                  min(kPanel, channels.end() - c), sums + plan.filter_at(point, c),
                  plan.rows_of_c + steps.first, turn > 0, {}, upcoming});
      }
    });
    if (turn + 1 == round || sources.batch.end() == plan.tiles) {
      write_filters(job, sums, index >= round, alarm, cancelled);
    }
  });
}

}  // namespace

// Returns DECLINED for operands that need a direct algorithm, which then writes every output.
MSOPS_KERNEL(winograd, const Winograd& plan, const Buffers& buffers) {
  const Memory& memory = plan.memory;
  Alarm alarm, cancelled;
  for (int64_t group = 0; group < plan.problem.groups; ++group) {
    A* const packed = memory.packed(buffers) + group * (kWildSize + kPoints * plan.filter_pitch);
    A* const filters = packed + kWildSize;
    const Job job{plan, buffers, group, *reinterpret_cast<WildWeights*>(packed)};
    if (plan.problem.which == kFilterGrad) {
      correlate(job, filters, alarm, cancelled);
      if (cancelled.raised()) return DECLINED;
      continue;
    }
    if (memory.must_pack()) {
      if (has_dead_tap(plan.problem, buffers, group) || !read_filters(job, filters)) return DECLINED;
    }
    if (memory.pack_only) continue;
    (plan.fused ? convolve_fused : convolve_together)(job, filters);
  }
  if (alarm.raised()) sum_filter_cells(plan.problem, buffers, true);
  return 0;
}
