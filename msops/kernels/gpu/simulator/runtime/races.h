// Keeps the last accesses to each part of global and shared memory, and reports two that conflict
// with nothing to order them.
#pragma once

#include "order.h"

namespace {

struct Cell {
  Access write, atomic;
  // Reads, and the atomics and equal stores that a later one has displaced. Two are enough when
  // they are from different warps: at least one is not ordered before the next writer.
  Access others[2];
};

// A buffer or a variable. Its history starts with one cell to 16 bytes and is split as far as its
// narrowest access needs. Cells are not cleared between launches, since old times are harmless.
struct Region {
  Span span;
  const char* name;
  bool is_tracked, has_atomics;
  int cell_bits;
  size_t reach;  // No access has gone past this offset.
  Cell* cells;
  size_t capacity;

  void start(Span where, const char* label, bool tracked = true) {
    constexpr size_t kMostKeptCells = 1 << 20;
    if (capacity > kMostKeptCells) forget();
    span = where;
    name = label;
    is_tracked = tracked;
    has_atomics = false;
    reach = 0;
    cell_bits = 4;
    if (tracked) split(cell_bits);
  }

  void forget() {
    free(cells);
    cells = nullptr;
    capacity = 0;
  }

  COLD void split(int bits) {
    constexpr size_t kMostCells = 1 << 27;
    const size_t count = (span.size >> bits) + 1;
    Cell* finer = cells;
    if (count > capacity) {
      finer = count <= kMostCells ? static_cast<Cell*>(calloc(count, sizeof(Cell))) : nullptr;
    }
    if (!finer) {
      findings.add(describe(kWarning, here(), {}, "%s is too large to check for races", name));
      is_tracked = false;
      return;
    }
    for (size_t i = reach >> bits; i--;) finer[i] = cells[i >> (cell_bits - bits)];
    if (finer != cells) {
      free(cells);
      cells = finer;
      capacity = count;
    }
    cell_bits = bits;
  }
};

// The running thread's access, and an earlier one that is not over.
struct Conflict {
  const Region* region;
  bool in_shared;
  size_t offset;
  Access mine, theirs;

  Finding race(const Place& place) const {
    static const char* const kDoing[] = {"read",          "write",         "read",
                                         "atomic update", "atomic update", "asynchronous copy"};
    static const char* const kDid[] = {"read", "wrote", "read", "updated atomically",
                                       "updated atomically for its own block"};
    const char* space = in_shared ? "shared" : "global";
    const Calls other = calls_of(theirs.site());
    if (theirs.kind() == kAsyncCopy) {
      return describe(kFault, place, other,
                      "race in shared memory: %s of byte %zu of %s while the cp.async of %s{other} "
                      "is in flight. Wait for it first, with cp.async.wait_group",
                      kDoing[mine.kind()], offset, region->name, thread_name(theirs.thread()).text);
    }
    return describe(kFault, place, other,
                    "race in %s memory: %s of byte %zu of %s, which %s %s{other} with %s", space,
                    kDoing[mine.kind()], offset, region->name, rival().text, kDid[theirs.kind()],
                    theirs.time() >= block_started
                        ? "no __syncthreads in between"
                        : "nothing to order the two blocks. Use atomics for both, a __threadfence "
                          "and then an atomic flag, or a second launch");
  }

  struct Rival {
    char text[100];
  };

  Rival rival() const {
    Rival rival;
    const Name name = thread_name(theirs.thread());
    if (theirs.time() >= block_started) {
      snprintf(rival.text, sizeof rival.text, "%s", name.text);
    } else {
      snprintf(rival.text, sizeof rival.text, "%s, %s", Name("block", block_of(theirs)).text,
               name.text);
    }
    return rival;
  }
};

bool tolerates_races;  // Then each is a warning, and the launch goes on.

COLD void report_race(Finding race) {
  if (!tolerates_races) fail_with(race);
  race.severity = kWarning;
  if (is_news(kWarning, race.place.calls)) findings.add(race);
}

COLD void report_race(const Conflict& conflict) {
  const Place place = here();
  if (!tolerates_races || is_news(kWarning, place.calls)) report_race(conflict.race(place));
}

// A store that meets another thread's is harmless if it changes nothing. Its hook runs before it,
// so the verdict waits for the thread's next store, or until the thread stops.
class DoubtfulStore {
 public:
  COLD void open(const Conflict& conflict, size_t size) {
    if (!before_.size()) {
      conflict_ = conflict;
      place_ = here();
    }
    const size_t known = before_.size();
    before_.resize(conflict.offset + size - conflict_.offset);
    memcpy(&before_[known], bytes() + known, before_.size() - known);
  }

  HOT void settle() {
    if (before_.size()) judge();
  }

 private:
  const char* bytes() const {
    return pointer_to<char>(conflict_.region->span.begin + conflict_.offset);
  }

  COLD void judge() {
    const bool has_changed = memcmp(before_.begin(), bytes(), before_.size());
    before_.resize(0);
    if (has_changed) return report_race(conflict_.race(place_));
    if (!is_news(kWarning, place_.calls)) return;
    findings.add(describe(kWarning, place_, calls_of(conflict_.theirs.site()),
                          "store to byte %zu of %s, where %s stored the same value{other}. That is "
                          "a race whenever the values differ",
                          conflict_.offset, conflict_.region->name, conflict_.rival().text));
  }

  Conflict conflict_;
  Place place_;
  List<char> before_;
} doubtful_store;

// A plain read may race with atomics if it is only the first guess of a compare-and-swap loop, or a
// test that saves an atomicMax. Such a read is known by the atomic that follows it in some thread,
// so the verdict waits for the end of the launch.
class Guesses {
 public:
  void clear() {
    guessing_.resize(0);
    suspects_.resize(0);
    races_.resize(0);
  }

  HOT void note_read(uintptr_t address, const Access& read) {
    recent_[count_++ % kRecent] = {address, read};
  }

  void note_atomic(const Span& updated) {
    for (const auto& [address, read] : recent_) {
      if (updated.holds(address) && read.time() == now && read.thread() == thread &&
          !guessing_.contains(read.site())) {
        guessing_.add(read.site());
      }
    }
  }

  COLD void suspect(const Access& read, const Conflict& conflict) {
    if (suspects_.contains(read.site())) return;
    suspects_.add(read.site());
    races_.add(conflict.race(here()));
  }

  void settle() {
    for (size_t i = 0; i < suspects_.size(); ++i) {
      if (!guessing_.contains(suspects_[i])) report_race(races_[i]);
    }
  }

 private:
  static constexpr unsigned kRecent = 4;
  struct {
    uintptr_t address;
    Access read;
  } recent_[kRecent];
  unsigned count_;
  List<Site> guessing_, suspects_;
  List<Finding> races_;
} guesses;

// One access to one cell.
struct Visit {
  Region& region;
  bool in_shared;
  Cell& cell;
  Access access;

  HOT bool races_with(const Access& earlier) const { return !is_over(earlier, in_shared); }
  HOT Conflict with(const Access& earlier) const {
    return {&region, in_shared, size_t(&cell - region.cells) << region.cell_bits, access, earlier};
  }

  HOT void keep(const Access& kept) const {
    auto& [first, second] = cell.others;
    if (!races_with(first)) {
      first = kept;
    } else if (first.warp() == second.warp() || !races_with(second)) {
      second = kept;
    }
  }

  HOT void read() const {
    if (races_with(cell.write)) report_race(with(cell.write));
    if (region.has_atomics && access.kind() == kRead) {
      const Access candidates[] = {cell.atomic, cell.others[0], cell.others[1]};
      for (const Access& earlier : candidates) {
        if (earlier.is_atomic() && races_with(earlier)) guesses.suspect(access, with(earlier));
      }
    }
    keep(access);
  }

  // Displaced atomics are left out: whoever made the last one has seen their result, as the block
  // has that takes the last ticket and then resets the counter.
  HOT void write() const {
    if (region.has_atomics && races_with(cell.atomic)) report_race(with(cell.atomic));
    if (races_with(cell.write)) return write_over(cell.write);
    for (const Access& earlier : cell.others) {
      if (!races_with(earlier) || earlier.is_atomic()) continue;
      if (earlier.kind() == kWrite) return write_over(earlier);
      if (!has_rival_store()) report_race(with(earlier));
    }
    cell.write = access;
  }

  HOT bool has_rival_store() const {
    return cell.others[1].kind() == kWrite && races_with(cell.others[1]);
  }

  HOT void write_over(Access rival) const {
    if (rival.kind() == kAsyncCopy || access.kind() == kAsyncCopy) report_race(with(rival));
    doubtful_store.open(with(rival), size_t(1) << region.cell_bits);
    cell.others[1] = rival;
    cell.write = access;
  }

  HOT void update() const {
    if (races_with(cell.write)) report_race(with(cell.write));
    const Access candidates[] = {cell.atomic, cell.others[0], cell.others[1]};
    for (const Access& earlier : candidates) {
      if (earlier.kind() == kVolatileRead || !races_with(earlier)) continue;
      if (earlier.kind() == kRead) {
        guesses.suspect(earlier, with(earlier));
      } else if (earlier.kind() == kWrite ||
                 (earlier.time() < block_started &&
                  (earlier.kind() == kBlockAtomic || access.kind() == kBlockAtomic))) {
        report_race(with(earlier));
      }
    }
    if (races_with(cell.atomic)) keep(cell.atomic);
    cell.atomic = access;
    region.has_atomics = true;
  }
};

// The cells that hold exactly these bytes. There are none in a region that is not tracked.
struct Cells {
  Cell *first, *last;

  HOT Cells(Region& region, size_t offset, size_t size) : first(nullptr), last(nullptr) {
    if (region.is_tracked && (offset | size) & ((1 << region.cell_bits) - 1)) {
      region.split(__builtin_ctzll(offset | size));
    }
    if (!region.is_tracked) return;
    region.reach = larger(region.reach, offset + size);
    first = region.cells + (offset >> region.cell_bits);
    last = first + (size >> region.cell_bits);
  }

  Cell* begin() const { return first; }
  Cell* end() const { return last; }
};

HOT void record(Region& region, bool in_shared, uintptr_t address, size_t size, Kind kind,
                Site site) {
  const Access access(kind == kAsyncCopy ? kNever : now, kind, site);
  for (Cell& cell : Cells(region, address - region.span.begin, size)) {
    const Visit visit{region, in_shared, cell, access};
    if (kind == kRead || kind == kVolatileRead) {
      visit.read();
    } else if (kind == kWrite || kind == kAsyncCopy) {
      visit.write();
    } else {
      visit.update();
    }
  }
  if (kind == kRead) guesses.note_read(address, access);
}

}  // namespace
