// The process in which kernels run. It serves one launch after another, and ends at a fault.
#include "threads.h"

#include <dlfcn.h>
#include <math.h>
#include <signal.h>
#include <sys/time.h>

EXPORT float msops_sim_widen(unsigned short bits, int exponent_bits) {
  uint32_t wide = uint32_t(bits) << 16;
  float value;
  if (exponent_bits == 5) {
    const bool finite = (bits & 0x7c00) != 0x7c00;
    wide = (wide & 0x80000000) | (bits & 0x7fff) << 13 | (finite ? 0 : 0x7f800000);
    memcpy(&value, &wide, sizeof value);
    return value * 0x1p112f;  // The difference of the biases. It normalises subnormals too.
  }
  memcpy(&value, &wide, sizeof value);
  return value;
}

// Rounds once, to nearest and then to even.
EXPORT unsigned short msops_sim_narrow(double value, int exponent_bits) {
  if (value != value) return 0x7fff;
  const int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  const unsigned sign = bits >> 63 << 15, infinity = (2 * bias + 1) << fraction_bits;
  const int exponent = int(bits >> 52 & 0x7ff) - 1023 + bias;
  if (exponent > 2 * bias) return sign | infinity;
  const int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 53) return sign;
  const uint64_t significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  const uint64_t rounded =
      (significand + (1ull << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The leading bit, and a carry out of the rounding, both add to the exponent.
  return sign | ((exponent < 1 ? 0 : (exponent - 1) << fraction_bits) + rounded);
}

namespace {

constexpr int kTicksPerSecond = 10;
volatile uint64_t block_ticks, most_ticks;  // In processor time, so a busy host changes nothing.

void on_signal(int number, siginfo_t* info, void* context) {
  if (number == SIGVTALRM) {
    block_ticks = block_ticks + 1;
    if (running == &main_fiber || block_ticks <= most_ticks) return;
  }
  const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  interrupted_code = registers.gregs[REG_RIP];
  interrupted_frame = reinterpret_cast<const Frame*>(registers.gregs[REG_RBP]);
#elif defined(__aarch64__)
  interrupted_code = registers.pc;
  interrupted_frame = reinterpret_cast<const Frame*>(registers.regs[29]);
#endif
  if (number == SIGVTALRM) {
    fail("endless loop: the block has run for %g s. If it only needs longer, raise "
         "MSOPS_SIMULATOR_TIMEOUT", double(most_ticks) / kTicksPerSecond);
  }
  if (stack.begin - uintptr_t(info->si_addr) <= kGuardSize) fail("stack overflow");
  fail("%s at address %p", strsignal(number), info->si_addr);
}

void catch_signals() {
  static char handler_stack[1 << 17];
  stack_t alternate{};
  alternate.ss_sp = handler_stack;
  alternate.ss_size = sizeof handler_stack;
  sigaltstack(&alternate, nullptr);
  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigemptyset(&action.sa_mask);
  sigprocmask(SIG_SETMASK, &action.sa_mask, nullptr);
  const int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM};
  for (int number : numbers) sigaction(number, &action, nullptr);
  signal(SIGINT, SIG_IGN);  // Ctrl-C is Python's to handle.
  const timeval tick{0, 1000000 / kTicksPerSecond};
  const itimerval timer{tick, tick};
  setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

// Numbers and byte strings in the order that worker.py writes them, each padded to 16 bytes.
class Request {
 public:
  explicit Request(int pipe) {
    uint64_t size[2];
    receive(pipe, size, sizeof size);
    next_ = data_ = static_cast<char*>(aligned_alloc(16, size[0]));
    receive(pipe, data_, size[0]);
    parameters = {uintptr_t(data_), size[0]};
  }
  ~Request() { free(data_); }

  uint64_t number() { return *reinterpret_cast<uint64_t*>(take(16)); }
  char* bytes() { return take((number() + 15) / 16 * 16); }
  Dim3 dim3() { return {unsigned(number()), unsigned(number()), unsigned(number())}; }

 private:
  static void receive(int pipe, void* data, size_t size) {
    for (char* at = static_cast<char*>(data); size;) {
      const ssize_t got = read(pipe, at, size);
      if (got <= 0) _exit(0);  // Python has gone.
      at += got;
      size -= got;
    }
  }

  char* take(size_t size) { return (next_ += size) - size; }

  char *data_, *next_;
};

void load_module(Request& request) {
  void* library = dlopen(request.bytes(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail("the kernel could not be loaded: %s", dlerror());
  entry = reinterpret_cast<decltype(entry)>(dlsym(library, "msops_sim_entry"));
  Dl_info info;
  dladdr(reinterpret_cast<void*>(entry), &info);
  module = {uintptr_t(info.dli_fbase), request.number()};

  // Static shared variables are found by their distance from one whose address is known.
  const uintptr_t anchor = reinterpret_cast<uintptr_t (*)()>(dlsym(library, "msops_sim_anchor"))();
  shared_count = request.number() + 1;
  if (shared_count > kMostSharedVariables) fail("the kernel has too many __shared__ variables");
  for (int i = 1; i < shared_count; ++i) {
    const Span span{anchor + request.number(), request.number()};
    shared[i].start(span, request.bytes());
  }
}

void launch(Request request) {
  load_module(request);
  shared[0].start({uintptr_t(msops_sim_dynamic_shared), request.number()}, "dynamic shared memory");
  gridDim = request.dim3();
  blockDim = request.dim3();
  most_ticks = request.number() * kTicksPerSecond / 1000;

  const uint64_t buffer_count = request.number();
  for (uint64_t i = 0; i < kSlots; ++i) {
    buffers[i] = {};
    if (i < buffer_count) {
      buffers[i] = {{request.number(), request.number()}, request.number() != 0, request.bytes()};
    }
  }
  static void* values[4096];  // Parameters take 4 KB at most.
  for (uint64_t i = 0, count = request.number(); i < count; ++i) values[i] = request.bytes();
  arguments = values;
  watched = request.number();

  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (unsigned z = 0; z < gridDim.z; ++z) {
    for (unsigned y = 0; y < gridDim.y; ++y) {
      for (unsigned x = 0; x < gridDim.x; ++x) {
        blockIdx = {x, y, z};
        block_ticks = 0;
        run_block();
      }
    }
  }
  send_reply("");
}

}  // namespace

EXPORT void msops_sim_serve(int requests, int replies, int memory) {
  reply_pipe = replies;
  void* mapping = mmap(nullptr, size_t(kSlots) << kSlotBits, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_NORESERVE, memory, 0);
  if (mapping == MAP_FAILED) return perror("The CUDA simulator could not map its memory");
  arena = uintptr_t(mapping);
  catch_signals();
  send(&arena, sizeof arena);
  for (;;) launch(Request(requests));
}
