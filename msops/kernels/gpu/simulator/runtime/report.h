// The reply to Python: what a launch found, and what it printed.
#pragma once

#include <stdarg.h>
#include <unistd.h>

#include "place.h"

namespace {

// worker.py reads a Reply, then its findings, then what the kernel printed.
struct Reply {
  uint64_t finding_count, printed_size;
  uint64_t written;        // One bit to a buffer.
  uint64_t used_atomics;   // Or volatile accesses: without them, the order cannot matter.
  uint64_t longest_block;  // In milliseconds of processor time.
  uint64_t traced_blocks, event_count, step_count;
} reply;

enum Severity : uint32_t { kFault, kWarning, kOverflow, kUnwrittenRead };

struct Finding {
  uint64_t key;  // The hash of the calls in `place`.
  Severity severity;
  Place place;
  Calls other;  // The code that the message calls "{other}".
  char message[484];
};

List<Finding> findings;
char printed[1 << 20];  // A device's buffer for printf has this size too.
int reply_pipe;

void send(const void* data, size_t size) {
  for (const char* at = static_cast<const char*>(data); size;) {
    const ssize_t sent = write(reply_pipe, at, size);
    if (sent <= 0) _exit(0);
    at += sent;
    size -= sent;
  }
}

void send_reply() {
  reply.finding_count = findings.size();
  send(&reply, sizeof reply);
  send(findings.begin(), findings.size() * sizeof(Finding));
  send(printed, reply.printed_size);
  reply = {};
  findings.resize(0);
}

COLD __attribute__((format(printf, 4, 5))) Finding describe(Severity severity, const Place& place,
                                                            const Calls& other, const char* format,
                                                            ...) {
  Finding finding{place.calls.hash(), severity, place, other, {}};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(finding.message, sizeof finding.message, format, arguments);
  va_end(arguments);
  return finding;
}

// Whether nothing of this severity has been said about this code yet.
bool is_news(Severity severity, const Calls& calls) {
  constexpr size_t kMostFindings = 256;
  const uint64_t key = calls.hash();
  for (const Finding& finding : findings) {
    if (finding.key == key && finding.severity == severity) return false;
  }
  return findings.size() < kMostFindings;
}

// The process ends at a fault, so nothing has to be unwound.
[[noreturn]] COLD void fail_with(const Finding& fault) {
  findings.add(fault);
  send_reply();
  _exit(0);
}

// Reports a fault of the running thread.
#define FAIL(...) fail_with(describe(kFault, here(), {}, __VA_ARGS__))

}  // namespace

EXPORT void msops_sim_fail(const char* message) { FAIL("%s", message); }

EXPORT void msops_sim_warn(const char* message) {
  const Place place = here();
  if (is_news(kWarning, place.calls)) findings.add(describe(kWarning, place, {}, "%s", message));
}

EXPORT int msops_sim_printf(const char* format, ...) {
  const size_t room = sizeof printed - reply.printed_size;
  va_list arguments;
  va_start(arguments, format);
  const int size = vsnprintf(printed + reply.printed_size, room, format, arguments);
  va_end(arguments);
  if (size > 0 && size_t(size) < room) reply.printed_size += size;
  return size;
}
