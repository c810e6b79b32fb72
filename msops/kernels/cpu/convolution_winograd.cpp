// Convolution with 3 x 3 filters in a quarter of the multiplies. Each of the 36 points of the
// tiles is a matrix product: over channels or, in the filter gradient, over tiles.
#include "convolution_plain.h"
#include "convolution_points.h"

namespace {

// One point of a batch, for some target channels.
void multiply_point(const Winograd& plan, const A* packed, int64_t point, int64_t tiles,
                    Span channels, Points sources, Points targets, Upcoming& upcoming) {
  for (int64_t c = channels.first; c < channels.end(); c += kPanel) {
    const A* const filters = packed + plan.filter_at(point, c);
    multiply({sources.at(point), plan.rows_of_a, plan.steps_of_a, tiles, plan.steps(), filters,
              kPanel, min(kPanel, channels.end() - c), targets.at(point) + c, plan.rows_of_c, false,
              next_weights(filters, plan.steps(), kPanel), upcoming});
  }
}

// Many batches: the points of each stay in one core's cache.
void convolve_fused(const Job& job, const A* packed, Alarm& alarm) {
  const Winograd& plan = job.plan;
  const Span inputs{0, plan.problem.source_channels()}, outputs{0, plan.problem.target_channels()};
  parallel_for(ceil_div(plan.tiles, plan.batch), [&](int64_t index, int worker) {
    const Span batch = block_of(index, plan.batch, plan.tiles);
    Upcoming upcoming(kPoints * batch.count * plan.steps() * outputs.count / L);
    job.each_strip(block_of(index + 1, plan.batch, plan.tiles), inputs, inputs.count,
                   [&](const Strip& strip) {
      const Clipped<const T> real = job.source(strip, plan.depth() - 1);
      upcoming.add(real.view, real.size);
    });
    job.each_strip(batch, outputs, outputs.count, [&](const Strip& strip) {
      const Clipped<T> real = job.target(strip);
      upcoming.add(real.view, real.size);
    });
    // Each point's products overwrite the source of the point before it.
    const Points targets{job.strip_of(worker) + kStripSize, plan.target};
    const Points sources{targets.at(1), plan.source};
    read_source(job, batch, inputs, sources, worker);
    for (int point = 0; point < kPoints; ++point) {
      multiply_point(plan, packed, point, batch.count, outputs, sources, targets, upcoming);
    }
    write_target(job, batch, outputs, targets, worker, alarm);
  });
}

// Calls body(tiles, channels, points, worker) for pieces of a batch of about one strip each.
template <class Body>
void parallel_strips(const Winograd& plan, Span batch, int64_t channels, Points points, Body body) {
  const int64_t length = min(plan.columns.tiles, kStripTiles);
  const int64_t blocks = ceil_div(channels, kStripChannels);
  parallel_items(ceil_div(batch.count, length) * blocks, 1500 * length, [&](int64_t i, int worker) {
    const Span tiles = block_of(i / blocks, length, batch.count);
    body(Span{batch.first + tiles.first, tiles.count}, block_of(i % blocks, kStripChannels, channels),
         points.from(tiles.first, 0), worker);
  });
}

// Calls body(point, channels, upcoming) for each point and block of target channels.
template <class Body>
void parallel_points(const Winograd& plan, Body body) {
  const int64_t channels = plan.problem.target_channels(), blocks = ceil_div(channels, plan.block);
  parallel_for(kPoints * blocks, [&](int64_t chunk, int) {
    Upcoming nothing(1);
    body(chunk / blocks, block_of(chunk % blocks, plan.block, channels), nothing);
  });
}

// Few batches or large filters: all workers share each step, and meet the filters once a batch.
// `filters` is read, or in the filter gradient summed into.
void work_together(const Job& job, A* filters, Alarm& alarm) {
  const Winograd& plan = job.plan;
  const Problem& p = plan.problem;
  const Points sources{plan.memory.shared(job.buffers), plan.source};
  const Points targets{sources.at(kPoints), plan.target};
  for (int64_t index = 0; index * plan.batch < plan.tiles; ++index) {
    const Span batch = block_of(index, plan.batch, plan.tiles);
    parallel_strips(plan, batch, p.source_channels(), sources,
                    [&](auto... piece) { read_source(job, piece...); });
    if (p.pass != kFilterGrad) {
      parallel_points(plan, [&](int64_t point, Span channels, Upcoming& upcoming) {
        multiply_point(plan, filters, point, batch.count, channels, sources, targets, upcoming);
      });
      parallel_strips(plan, batch, p.target_channels(), targets,
                      [&](auto... piece) { write_target(job, piece..., alarm); });
      continue;
    }
    parallel_strips(plan, batch, p.outputs, targets,
                    [&](auto... piece) { read_errors(job, piece...); });
    parallel_points(plan, [&](int64_t point, Span channels, Upcoming& upcoming) {
      for (int64_t c = channels.first; c < channels.end(); c += kPanel) {
        multiply({sources.at(point), plan.rows_of_a, plan.steps_of_a, plan.steps(), batch.count,
                  targets.at(point) + c, plan.target.tile, min(kPanel, channels.end() - c),
                  filters + plan.filter_at(point, c), plan.rows_of_c, index > 0, {}, upcoming});
      }
    });
  }
}

}  // namespace

MSOPS_KERNEL(winograd, const Winograd& plan, const Buffers& buffers) {
  const Memory& memory = plan.memory;
  Alarm alarm;
  for (int64_t group = 0; group < plan.problem.groups; ++group) {
    const Job job{plan, buffers, group};
    A* const filters = memory.packed(buffers) + group * kPoints * plan.filter_pitch;
    if (plan.problem.pass == kFilterGrad) {
      work_together(job, filters, alarm);
      write_filters(job, filters, alarm);
      continue;
    }
    if (memory.must_pack()) read_filters(job, filters);
    if (memory.pack_only) continue;
    plan.fused ? convolve_fused(job, filters, alarm) : work_together(job, filters, alarm);
  }
  if (alarm.raised()) recompute_nans(plan.problem, buffers);
  return 0;
}
