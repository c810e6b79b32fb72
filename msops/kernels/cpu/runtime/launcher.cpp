// Calls a kernel from Python: reads the arrays' addresses, releases the GIL and runs it.
#include <stdlib.h>

#include "pool.h"

namespace {

using namespace msops;

struct Object;

struct MethodDefinition {
  const char* name;
  Object* (*function)(Object*, Object* const*, ptrdiff_t);
  int flags;
  const char* doc;
};

// Filled by library.py, in this order.
struct Python {
  ptrdiff_t (*sequence_size)(Object*);
  Object* (*sequence_item)(Object*, ptrdiff_t);
  void (*release)(Object*);
  int (*is_subtype)(Object*, Object*);
  char* (*bytes_data)(Object*);
  ptrdiff_t (*bytes_size)(Object*);
  Object* (*make_int)(long);
  void (*set_error)(Object*, const char*);
  void* (*release_gil)();
  void (*acquire_gil)(void*);
  Object* (*make_function)(MethodDefinition*, Object*, Object*);
  long (*read_int)(Object*);
  Object* none;
  Object* ndarray;
  Object* type_error;
  ptrdiff_t header_size;  // An object's header ends with its type. An array's address follows it.
} python;

constexpr int kMostBuffers = 256;

bool read_address(Object* array, void** address) {
  *address = nullptr;
  if (array == python.none) return true;
  void** fields = reinterpret_cast<void**>(reinterpret_cast<char*>(array) + python.header_size);
  Object* type = static_cast<Object*>(fields[-1]);
  if (type != python.ndarray && !python.is_subtype(type, python.ndarray)) {
    python.set_error(python.type_error, "A C++ kernel takes only NumPy arrays.");
    return false;
  }
  *address = fields[0];
  return true;
}

bool read_addresses(Object* arrays, void** addresses) {
  const ptrdiff_t count = python.sequence_size(arrays);
  if (count > kMostBuffers) {
    python.set_error(python.type_error, "A C++ kernel takes at most 256 inputs or outputs.");
    return false;
  }
  for (ptrdiff_t i = 0; i < count; ++i) {
    Object* array = python.sequence_item(arrays, i);
    if (!array) return false;
    const bool read = read_address(array, addresses + i);
    python.release(array);  // The sequence keeps it alive.
    if (!read) return false;
  }
  return count >= 0;
}

// Keeps the calling thread, and with it the pool, to what `selected` in cores.py says.
class CoreScope {
 public:
  CoreScope(const char* selected, ptrdiff_t selected_size) {
    if (!selected) return;
    limited_ = true;
    const int threads = (selected[0] & 255) | (selected[1] & 255) << 8;
    if (threads) pool::thread_limit = threads;
    const char* bits = selected + 2;
    const ptrdiff_t size = selected_size - 2;
    if (size == 0) return;
    int cores = 0;
    for (ptrdiff_t i = 0; i < size; ++i) cores += __builtin_popcount(bits[i] & 255);
    pool::thread_limit = min(pool::thread_limit, cores);
#ifdef __linux__
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    __builtin_memcpy(&chosen, bits, min(size, ptrdiff_t{sizeof chosen}));
    moved_ = sched_getaffinity(0, sizeof before_, &before_) == 0 && !CPU_EQUAL(&before_, &chosen) &&
             sched_setaffinity(0, sizeof chosen, &chosen) == 0;
#endif
  }

  ~CoreScope() {
    if (!limited_) return;
    pool::thread_limit = pool::kMostThreads;
#ifdef __linux__
    if (moved_) sched_setaffinity(0, sizeof before_, &before_);
#endif
  }

 private:
  bool limited_ = false;
#ifdef __linux__
  bool moved_ = false;
  cpu_set_t before_;
#endif
};

// Another library may have told this thread to flush subnormals. Its chunks would then differ from
// the workers', which start inside a launch and so inherit the standard mode.
class StandardArithmetic {
 public:
  StandardArithmetic() {
    if (before_ & kUnusual) write(before_ & ~kUnusual);
  }
  ~StandardArithmetic() {
    if (before_ & kUnusual) write(before_);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kUnusual = 0xE040;  // Flush to zero, rounding, denormals are zero.
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kUnusual = 0x1C00000;  // Flush to zero, rounding.
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr uint64_t kUnusual = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif
  const uint64_t before_ = read();
};

// `bound` is bytes: the kernel's address, then its parameters.
Object* launch(Object* bound, Object* const* arguments, ptrdiff_t count) {
  if (count != 4) {
    python.set_error(python.type_error, "A launch takes inputs, workspace, outputs and cores.");
    return nullptr;
  }
  void *inputs[kMostBuffers], *outputs[kMostBuffers], *workspace;
  if (!read_addresses(arguments[0], inputs) || !read_address(arguments[1], &workspace) ||
      !read_addresses(arguments[2], outputs)) {
    return nullptr;
  }
  const char* cores = nullptr;
  if (arguments[3] != python.none && !(cores = python.bytes_data(arguments[3]))) return nullptr;
  const ptrdiff_t cores_size = cores ? python.bytes_size(arguments[3]) : 0;
  const char* data = python.bytes_data(bound);
  const KernelFunction kernel = *reinterpret_cast<const KernelFunction*>(data);

  void* thread = python.release_gil();
  int status;
  {
    const CoreScope scope(cores, cores_size);
    const StandardArithmetic arithmetic;
    status = kernel(data + sizeof kernel, Buffers{inputs, outputs, workspace});
  }
  python.acquire_gil(thread);
  return python.make_int(status);
}

// The table that replay.py writes. The launches follow it, and then the slots of all their buffers.
struct Table {
  int64_t launches, slots;
};

struct Launch {
  const char* bound;
  int64_t first_slot, inputs;  // Its slots are the workspace's, the inputs' and the outputs'.
};

constexpr int64_t kLongestReplay = 50'000'000;  // In nanoseconds. Python then sees any Ctrl-C.

// Takes a frame, the first launch to make, and the cores. It stops after a status other than 0.
Object* replay(Object* bound, Object* const* arguments, ptrdiff_t) {
  const Table& table = *reinterpret_cast<const Table*>(python.bytes_data(bound));
  const Launch* const launches = reinterpret_cast<const Launch*>(&table + 1);
  const int64_t* const slots = reinterpret_cast<const int64_t*>(launches + table.launches);
  int64_t next = python.read_int(arguments[1]);
  const char* const cores = arguments[2] == python.none ? nullptr : python.bytes_data(arguments[2]);
  const ptrdiff_t cores_size = cores ? python.bytes_size(arguments[2]) : 0;
  void** const addresses = static_cast<void**>(malloc(table.slots * sizeof(void*)));
  bool read = addresses != nullptr;
  if (!read) python.set_error(python.type_error, "There is no memory for a graph's addresses.");
  for (int64_t i = launches[next].first_slot; read && i < table.slots; ++i) {
    Object* const array = python.sequence_item(arguments[0], slots[i]);
    read = array && read_address(array, addresses + i);
    python.release(array);  // The frame keeps it alive.
  }
  int status = 0;
  if (read) {
    void* thread = python.release_gil();
    {
      const CoreScope scope(cores, cores_size);
      const StandardArithmetic arithmetic;
      const int64_t deadline = pool::nanoseconds() + kLongestReplay;
      do {
        const Launch& launch = launches[next++];
        void** const own = addresses + launch.first_slot;
        const KernelFunction kernel = *reinterpret_cast<const KernelFunction*>(launch.bound);
        status = kernel(launch.bound + sizeof kernel, {own + 1, own + 1 + launch.inputs, own[0]});
      } while (!status && next < table.launches && pool::nanoseconds() < deadline);
    }
    python.acquire_gil(thread);
  }
  free(addresses);
  return read ? python.make_int(status * (int64_t{1} << 32) + next) : nullptr;
}

constexpr int kFastCall = 0x80;  // METH_FASTCALL
MethodDefinition launch_definition{"launch", launch, kFastCall, nullptr};
MethodDefinition replay_definition{"replay", replay, kFastCall, nullptr};

}  // namespace

MSOPS_EXPORT void msops_start(const void* table, int threads, int oversubscribed) {
  python = *static_cast<const Python*>(table);
  pool::configure(threads, oversubscribed);
}

MSOPS_EXPORT void* msops_bind(void* bound) {
  return python.make_function(&launch_definition, static_cast<Object*>(bound), nullptr);
}

MSOPS_EXPORT void* msops_bind_replay(void* table) {
  return python.make_function(&replay_definition, static_cast<Object*>(table), nullptr);
}

MSOPS_EXPORT void msops_parallel_for(int64_t chunks, ChunkBody body, void* context) {
  pool::parallel_for(chunks, body, context);
}
