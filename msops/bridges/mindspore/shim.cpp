// The two symbols that MindSpore's ops.Custom(func_type="aot") looks for. Both call Python.
//
// MindSpore hands over attributes only through a C++ class, whose layout depends on how it was
// built. So each call's first operand is a ticket, whose length says which computation is meant.
//
// This file uses no C++ library of its own. Zig would link another than MindSpore's, and an
// exception from that one would end the process. Python passes two functions of MindSpore's.
#include <stddef.h>
#include <stdint.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

// Laid out, and returned, as a std::vector<int64_t> is.
struct Vector {
  int64_t* begin;
  int64_t* end;
  int64_t* end_of_storage;
};

// What a callback fills in.
struct Reply {
  int32_t is_done = 0;
  int32_t rank = 0;
  int64_t shape[MOST_AXES];
  char message[MESSAGE_BYTES] = "The msops bridge got no answer from Python.";
};

// `buffers` is null when only the result's shape is wanted.
using Callback = void (*)(void** buffers, const int* ranks, int64_t** shapes, Reply* reply);
using Allocate = void* (*)(size_t bytes);
using Throw = void (*)(const char* message);

static Callback callback = nullptr;
static Allocate operator_new = nullptr;
static Throw throw_runtime_error = nullptr;

// MindSpore turns an exception into Python's RuntimeError, with the message.
static Reply ask(void** buffers, const int* ranks, int64_t** shapes) {
  Reply reply;
  callback(buffers, ranks, shapes, &reply);
  if (!reply.is_done) throw_runtime_error(reply.message);
  return reply;
}

EXPORT void msops_connect(Callback python, Allocate allocate, Throw fail) {
  callback = python;
  operator_new = allocate;
  throw_runtime_error = fail;
}

EXPORT int Msops(int, void** buffers, int* ranks, int64_t** shapes, const char**, void*, void*) {
  if (callback == nullptr) return 1;
  ask(buffers, ranks, shapes);
  return 0;
}

EXPORT Vector MsopsInferShape(int* ranks, int64_t** shapes, void*) {
  if (callback == nullptr) return {};
  const Reply reply = ask(nullptr, ranks, shapes);
  auto* sizes = static_cast<int64_t*>(operator_new(reply.rank * sizeof(int64_t)));
  for (int axis = 0; axis < reply.rank; ++axis) sizes[axis] = reply.shape[axis];
  return {sizes, sizes + reply.rank, sizes + reply.rank};
}
