// The pipe to Python, the place where the running thread is, and the report of a fault.
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define CALLER reinterpret_cast<uintptr_t>(__builtin_return_address(0))

struct Dim3 { unsigned x, y, z; };

#pragma GCC visibility push(default)
extern "C" { Dim3 threadIdx, blockIdx, blockDim, gridDim; }
#pragma GCC visibility pop

namespace {

struct Span {
  uintptr_t begin, size;
  bool holds(uintptr_t address, size_t bytes = 1) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
};

Span module;  // The kernel's code and constants.
Span stack;   // The running thread's.
unsigned thread;  // Its number within the block.

Dim3 coordinates(unsigned number) {
  return {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
}

struct ThreadName {
  char text[48];
  explicit ThreadName(unsigned number) {
    const Dim3 at = coordinates(number);
    snprintf(text, sizeof text, "thread (%u, %u, %u)", at.x, at.y, at.z);
  }
};

constexpr int kFrames = FRAMES;

// worker.py reads this, then the message, then what the kernel printed.
struct Reply {
  uint64_t message_size, printed_size;
  uint64_t written;  // One bit to a buffer.
  Dim3 block, thread;
  uint64_t other;  // The code that the message calls "{other}", as an offset into the module.
  uint64_t frames[kFrames];
} reply;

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

void send_reply(const char* message) {
  reply.message_size = strlen(message);
  send(&reply, sizeof reply);
  send(message, reply.message_size);
  send(printed, reply.printed_size);
  reply = {};
}

// A return address follows its call, so the call is one byte back.
uint64_t code_offset(uintptr_t after) { return module.holds(after) ? after - module.begin - 1 : 0; }

struct Frame { const Frame* outer; uintptr_t return_address; };

// Where a signal stopped the thread, since its handler runs on another stack.
uintptr_t interrupted_code;
const Frame* interrupted_frame;

// Reports a fault of the running thread. The process ends, so nothing has to be unwound.
[[noreturn]] __attribute__((cold, noinline, format(printf, 1, 2))) void fail(const char* format,
                                                                             ...) {
  static char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);

  int count = 0;
  auto frame = static_cast<const Frame*>(__builtin_frame_address(0));
  if (interrupted_code) {
    frame = interrupted_frame;
    reply.frames[count++] = code_offset(interrupted_code + 1);
  }
  for (; count < kFrames && stack.holds(uintptr_t(frame), sizeof *frame); frame = frame->outer) {
    reply.frames[count++] = code_offset(frame->return_address);
  }
  reply.block = blockIdx;
  reply.thread = threadIdx;
  send_reply(message);
  _exit(0);
}

}  // namespace

EXPORT void msops_sim_fail(const char* message) { fail("%s", message); }

EXPORT int msops_sim_printf(const char* format, ...) {
  const size_t room = sizeof printed - reply.printed_size;
  va_list arguments;
  va_start(arguments, format);
  const int size = vsnprintf(printed + reply.printed_size, room, format, arguments);
  va_end(arguments);
  if (size > 0 && size_t(size) < room) reply.printed_size += size;
  return size;
}
