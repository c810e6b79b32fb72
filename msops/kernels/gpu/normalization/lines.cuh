// A line is the elements that share a sum: a set, or all those of one channel. It is a run of
// neighbours in each row of one sample. Here three lines, A to C, have runs of two:
//
//   A A B B C C
//   A A B B C C
//
// A team takes one part of a line. With one part, one launch both sums the line and writes its
// results. With more, a first launch leaves each part's sums, and a second joins them and writes.
#pragma once

#include "../reduction/team.cuh"

using msops::int64;

struct Lines {
  msops::Divider<int64> count, per_sample, run;
  int64 length, row_size, sample_size;
  int64 parts, part_length;
  bool along_rows;
};

enum Stage : int { kWhole, kLeaveSums, kJoinSums };

struct Sums {
  double terms[TERMS];

  __device__ __forceinline__ Sums operator+(const Sums& other) const {
    Sums total;
#pragma unroll
    for (int t = 0; t < TERMS; ++t) total.terms[t] = terms[t] + other.terms[t];
    return total;
  }
};

struct Place {
  int64 offset, row, in_run;
};

constexpr int kBatch = 8;  // So many terms are added before their sum moves to double.

// One thread's share of a part. A spare team has no elements, and the number of a real line.
class Share {
 public:
  int64 line, part, group;

  __device__ __forceinline__ explicit Share(const Lines& lines)
      : lines_(lines), team_(lines.along_rows) {
    part = team_.number();
    line = lines.count.peel(part);
    int64 sample = line;
    group = lines.per_sample.peel(sample);
    start_ = sample * lines.sample_size + group * lines.run.divisor;
    first_ = part * lines.part_length + team_.member();
    end_ = (part + 1) * lines.part_length;
    if (end_ > lines.length) end_ = lines.length;
  }

  __device__ __forceinline__ int64 start() const { return start_; }
  // True for one thread of each line.
  __device__ __forceinline__ bool leads() const { return part == 0 && team_.member() == 0; }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 4
    for (int64 i = first_; i < end_; i += team_.size()) visit(place(i));
  }

  // The whole line's sums, or with kLeaveSums only the part's. Every thread must call it.
  // A Batch has add(place) for up to kBatch elements, and sums().
  template <class MakeBatch>
  __device__ __forceinline__ Sums sum(int stage, double* left, MakeBatch make_batch) const {
    __shared__ Sums slots[MOST_THREADS];
    Sums* const part_sums = reinterpret_cast<Sums*>(left) + line;
    const int64 count = lines_.count.divisor, step = team_.size();
    Sums total = {};
    if (stage == kJoinSums) {
      for (int64 i = team_.member(); i < lines_.parts; i += step) {
        total = total + part_sums[i * count];
      }
    }
    for (int64 first = first_; stage != kJoinSums && first < end_; first += kBatch * step) {
      auto batch = make_batch(place(first));
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (first + k * step < end_) batch.add(place(first + k * step));
      }
      total = total + batch.sums();
    }
    total = team_.join(total, slots, [](const Sums& a, const Sums& b) { return a + b; });
    if (stage == kLeaveSums && team_.member() == 0 && part < lines_.parts) {
      part_sums[part * count] = total;
    }
    return total;
  }

 private:
  __device__ __forceinline__ Place place(int64 i) const {
    const int64 in_run = lines_.run.peel(i);
    return {start_ + i * lines_.row_size + in_run, i, in_run};
  }

  const Lines& lines_;
  const Team team_;
  int64 start_, first_, end_;
};

// The Batch in which term(place, terms) adds to each of the sums.
template <class Number, class Term>
struct PlainBatch {
  Term term;
  Number terms[TERMS];

  __device__ __forceinline__ void add(const Place& place) { term(place, terms); }
  __device__ __forceinline__ Sums sums() const { return {{terms[0], terms[1], terms[2]}}; }
};
