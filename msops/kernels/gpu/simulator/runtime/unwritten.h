// Finds reads of memory that was never written.
//
// Such memory holds a pattern that is NaN in every floating type, so it needs no marks. Reading it
// is legal if the value is then dropped, and so a read is only noted here. unwritten.py repeats the
// launch with other garbage in its place, to see whether a result changes.
#pragma once

#include "report.h"

namespace {

constexpr uint32_t kPoison = POISON;
// What is left of a word after a narrower store, which must not pass for unwritten even if the
// bytes stored are the pattern's.
constexpr uint32_t kPartlyWritten = PARTLY_WRITTEN;

struct {
  uint32_t value;  // What an unwritten word reads as.
  uint64_t key;    // The finding whose reads get it, or 0 for all.
} garbage;

// Those that hold garbage for the last read alone, so that another read is not blamed for it.
List<uint32_t*> lent_words;

void poison(const Span& span) {
  uint32_t* words = pointer_to<uint32_t>(span.begin);
  const size_t count = (span.size + 3) / 4;
  if (count) words[0] = kPoison;
  for (size_t done = 1; done < count; done *= 2) {
    memcpy(words + done, words, 4 * smaller(done, count - done));
  }
}

uint32_t garbage_for(const Calls& calls) {
  return !garbage.key || garbage.key == calls.hash() ? garbage.value : kPoison;
}

COLD void read_unwritten(uint32_t* word, size_t offset, const char* name) {
  const Place place = here();
  if (is_news(kUnwrittenRead, place.calls)) {
    findings.add(describe(kUnwrittenRead, place, {},
                          "read of uninitialised memory: byte %zu of %s was never written", offset,
                          name));
  }
  *word = garbage_for(place.calls);
  if (garbage.key && *word != kPoison) lent_words.add(word);
}

COLD void take_back_garbage() {
  for (uint32_t* word : lent_words) {
    if (*word == garbage.value) *word = kPoison;
  }
  lent_words.resize(0);
}

HOT void before_read(uintptr_t address, size_t size, const Span& span, const char* name) {
  if (lent_words.size()) take_back_garbage();
  for (uintptr_t word = address & ~uintptr_t(3); word < address + size; word += 4) {
    if (*pointer_to<uint32_t>(word) == kPoison) {
      read_unwritten(pointer_to<uint32_t>(word), larger(word, address) - span.begin, name);
    }
  }
}

HOT void before_write(uintptr_t address, size_t size) {
  if (!((address | size) & 3)) return;
  const uintptr_t ends[] = {address, address + size - 1};
  for (uintptr_t end : ends) {
    uint32_t& word = *pointer_to<uint32_t>(end & ~uintptr_t(3));
    if (word == kPoison) word = kPartlyWritten;
  }
}

// What a shuffle gives for a lane that takes no part in it.
COLD uint64_t read_absent_lane(unsigned lane, bool has_returned) {
  const Place place = here();
  if (is_news(kUnwrittenRead, place.calls)) {
    findings.add(describe(kUnwrittenRead, place, {},
                          "undefined value: a shuffle reads lane %u, which %s", lane,
                          has_returned ? "has returned or does not exist" : "is not in its mask"));
  }
  return garbage_for(place.calls) * 0x100000001;
}

}  // namespace
