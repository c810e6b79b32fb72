// The two symbols that MindSpore's ops.Custom(func_type="aot") looks for. Both call Python.
//
// MindSpore hands over attributes only through a C++ class, whose layout depends on how it was
// built. So each call's first operand is a ticket, whose length says which computation is meant.
#include <cstdint>
#include <stdexcept>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr int kMostAxes = 64;

// What a callback fills in. shim.py has the same structure.
struct Reply {
  int32_t is_done = 0;
  int32_t rank = 0;
  int64_t shape[kMostAxes];
  char message[4096] = "The msops bridge got no answer from Python.";
};

// `buffers` is null when only the result's shape is wanted.
using Callback = void (*)(void** buffers, const int* ranks, int64_t** shapes, Reply* reply);
Callback callback = nullptr;

// MindSpore turns an exception into Python's RuntimeError, with the message.
Reply ask(void** buffers, const int* ranks, int64_t** shapes) {
  Reply reply;
  if (callback != nullptr) callback(buffers, ranks, shapes, &reply);
  if (!reply.is_done) throw std::runtime_error(reply.message);
  return reply;
}

}  // namespace

EXPORT void msops_connect(Callback python) { callback = python; }

EXPORT int Msops(int, void** buffers, int* ranks, int64_t** shapes, const char**, void*, void*) {
  ask(buffers, ranks, shapes);
  return 0;
}

EXPORT std::vector<int64_t> MsopsInferShape(int* ranks, int64_t** shapes, void*) {
  const Reply reply = ask(nullptr, ranks, shapes);
  return {reply.shape, reply.shape + reply.rank};
}
